"""Pure questions of a snapshot, asked in threads: victims, earmarks, remedies, and in verdicts.py why a gang waits."""
