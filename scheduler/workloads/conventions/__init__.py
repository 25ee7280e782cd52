"""How pods declare a gang to each scheduler: one file per scheduler, with its pod keys and its group objects.

To add one, write a file here that defines a module-level `Convention`; it is found by itself. If it has group objects,
also allow list and watch on them in deploy/berth/templates/rbac.yaml. scheduler_plugins.py is the one to start from.
"""

from scheduler.workloads.conventions.base import Convention
from scheduler.workloads.conventions.volcano import VOLCANO as VOLCANO
from scheduler.workloads.discovery import defined_in

CONVENTIONS = tuple(sorted(defined_in(__name__, Convention), key=lambda convention: convention.precedence))
_PREFIXES = tuple(prefix for convention in CONVENTIONS for prefix in convention.prefixes)


def is_convention_key(key: str) -> bool:
    return key.startswith(_PREFIXES)
