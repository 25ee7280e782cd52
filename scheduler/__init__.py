"""Berth: topology-aware GPU gang scheduling for Kubernetes."""
