"""Asks a running Berth, or a cluster that is read once. The CLI and `import berth` both go through here."""
