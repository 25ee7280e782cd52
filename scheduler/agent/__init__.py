"""The node agent: publishes a node's links and free GPUs."""
