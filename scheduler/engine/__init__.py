"""Decides. Events go in and actions come out; it does no I/O and is handed its clock.

`Engine` is all that a host sees. Each part behind it owns its own state, and is given only the parts that it asks.
"""

from scheduler.engine.engine import Engine
from scheduler.engine.extender.verbs import LONGEST_LINGER, BindReply, Filtered

__all__ = ["LONGEST_LINGER", "BindReply", "Engine", "Filtered"]
