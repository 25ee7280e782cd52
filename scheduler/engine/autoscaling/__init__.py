"""Scale-ups for gangs, and what autoscalers are told."""
