"""SuspensionRecords jobs without failing them, and bringing them back."""
