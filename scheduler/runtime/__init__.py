"""The event loop: feeds events to the core and carries out its actions."""
