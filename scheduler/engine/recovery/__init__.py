"""Gangs that lose members, and nodes that fail them."""
