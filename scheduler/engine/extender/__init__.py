"""What kube-scheduler asks, and the pods that it offers."""
