"""Brings the settings of an earlier format up to the present one."""

from collections.abc import Mapping
from typing import Any

RETIRED = ("max_earmark_idle", "earmark_patience", "timing.earmark_limit", "defragmentation.allowance_kept")
"""In version 1, and not since."""


def migrated(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """With the names of those that were dropped. A file that gives no version may be of the first."""
    current, dropped = dict(values), list[str]()
    if current.get("version", 1) not in (1, "1"):
        return current, dropped
    for name in RETIRED:
        section, _, field = name.rpartition(".")
        if section and isinstance(current.get(section), dict) and field in current[section]:
            current[section] = {key: value for key, value in current[section].items() if key != field}
            dropped.append(name)
        elif not section and field in current:
            del current[field]
            dropped.append(name)
    return current | {"version": 2}, dropped
