"""The questions users ask, once, for the CLI, HTTP, gRPC and the page."""
