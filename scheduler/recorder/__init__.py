"""`berth record`: watches any scheduler's GPU jobs, and keeps their history.

    watches -> sightings -> backlog -> journal -> batches -> the database

Times come from the objects, and the place in each watch is saved with the rows. So a recorder that is killed reads
the same changes again, and comes to the same history.
"""
