"""From a plan to bound pods."""
