"""Where things go: the ledger, the kernels and the planner."""
