"""What a pod asks for, read from the pod, its controller and its group. Pure functions."""
