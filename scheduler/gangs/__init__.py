"""When things go: declarations, the gang cache, order and preemption."""
