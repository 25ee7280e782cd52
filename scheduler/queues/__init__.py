"""Who is next: what each queue may use, the one order, and the waiting line. A new quota rule goes in quotas.py."""
