"""Plain immutable values."""
