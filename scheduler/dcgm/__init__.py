"""Reads dcgm-exporter's metrics from Prometheus. Every call blocks, so a host makes it in a thread."""
