"""Kubernetes objects in, API calls out."""

from scheduler.model import wire as wire
