"""Pure questions of a snapshot, asked in threads: victims, backfill, remedies, and why a gang waits."""
