"""One gang's life: its members and their ranks, what it asks for, its state and its setbacks."""
