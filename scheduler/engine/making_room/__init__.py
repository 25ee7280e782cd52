"""What is done for a gang that does not fit. Whoever is stopped for it goes through `commit.py`."""
