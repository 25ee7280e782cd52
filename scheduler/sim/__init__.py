"""Trace replay in virtual time, and the baselines it compares against."""
