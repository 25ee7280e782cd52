"""Turns the queues of Kueue, Volcano and KAI into settings, and says what did not carry over."""
