"""What `berth doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    severity: Literal["ok", "warning", "error"]
    check: str
    fact: str
    remedy: str = ""
