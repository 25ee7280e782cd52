"""Benchmarks. Each compares within one run, and prints its figures."""
