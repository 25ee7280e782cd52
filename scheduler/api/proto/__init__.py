"""Generated from placement.proto by `make proto`."""
