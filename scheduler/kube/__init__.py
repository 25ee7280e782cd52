"""Kubernetes objects in, API calls out."""
