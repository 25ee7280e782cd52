"""Extender verbs, query routes, gRPC and the page."""
