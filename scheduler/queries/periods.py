"""Reads the `since` and `until` of a question."""

import re
from datetime import UTC, datetime

from scheduler.model.history import DAY, FOREVER
from topology.errors import InputError

_SECONDS_IN = {"m": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_SPAN = re.compile(r"([0-9]{1,5}) ?([mhdw])")
_DATE = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})")


def period(since: str, until: str, now: float) -> tuple[float, float]:
    first = _moment("since", since, now, 0) if since else 0
    last = _moment("until", until, now, DAY) if until else FOREVER
    if last <= first:
        raise InputError(f"until, {until!r}, is not after since, {since!r}")
    return first, last


def is_finer_than_days(text: str) -> bool:
    written = text.strip().lower()
    if span := _SPAN.fullmatch(written):
        return bool(int(span[1]) * _SECONDS_IN[span[2]] % DAY)
    return bool(_DATE.match(written) and _moment("the time", text, 0, 0) % DAY)


def _moment(field: str, text: str, now: float, into_a_day: float) -> float:
    written = text.strip().lower()
    if span := _SPAN.fullmatch(written):
        return max(now - int(span[1]) * _SECONDS_IN[span[2]], 0)
    if written == "now":
        return now
    written = _DATE.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", written.upper(), 1)
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        raise InputError(
            f"{field} is {text!r}; give a span such as 12h, 7d or 4w, a date such as 2027-01-31, "
            "or a time such as 2027-01-31T09:00Z"
        ) from None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return min(max(seconds + into_a_day * (len(written) <= len("2027-01-31")), 0), FOREVER)
