"""Generated from podresources.proto by `make proto`."""
