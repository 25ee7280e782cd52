"""The history database, in SQLite or PostgreSQL. The recorder alone writes to it."""
