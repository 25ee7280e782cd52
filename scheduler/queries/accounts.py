"""Who may use what, who uses it, and who did."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta

from scheduler.analysis.loans import Owed, loans, owed
from scheduler.analysis.snapshot import Snapshot
from scheduler.model.amounts import Amounts, amount_of, cards_in, in_units
from scheduler.model.queues import DEFAULT_QUEUE, Account, Booking
from scheduler.model.text import timestamp
from scheduler.queries.facts import Facts
from scheduler.queries.models import (
    BookingAnswer,
    QueueQuota,
    QuotaAnswer,
    QuotaQuery,
    UsageAnswer,
    UsageQuery,
    UsageRow,
)
from scheduler.queries.parts import Loan
from scheduler.queues.history import DAY
from topology.errors import InputError

_MOST_JOBS = 20
_EPOCH = date(1970, 1, 1)
_SECONDS_IN = {"h": 3600, "d": DAY, "w": 7 * DAY}


def quota(facts: Facts, query: QuotaQuery) -> QuotaAnswer:
    snapshot, tree = facts.snapshot, facts.snapshot.settings.tree
    shown = tree.within(query.queue) if query.queue else {DEFAULT_QUEUE, *tree.accounts}
    if query.namespace:
        used = {pod.queue for pod in snapshot.pods.values() if pod.namespace == query.namespace}
        used.add(tree.home_of(query.namespace))
        shown &= {account.name for queue in used for account in tree.path(queue)}
    queues = (gang.representative_pod.queue for gang in snapshot.jobs.values() if gang.pending and not gang.plan)
    waiting = Counter(account.name for queue in queues for account in tree.path(queue))
    rows, due = (row for row in _below(snapshot, "", 0, 1, waiting) if row.name in shown), owed(snapshot)
    return QuotaAnswer(
        queues=[_with_loans(snapshot, row, due[row.name]) if row.name in due else row for row in rows],
        bookings=[_booking(snapshot, booking) for booking in snapshot.settings.bookings],
        **facts.provenance(of_queues=True),
    )


def _with_loans(snapshot: Snapshot, row: QueueQuota, due: Owed) -> QueueQuota:
    lent = [
        Loan(queue=queue, resource=key, amount=round(in_units(key, amount), 3), jobs=jobs[:_MOST_JOBS], why=why)
        for queue, key, amount, jobs, why in loans(snapshot, due.first, snapshot.waiting[due.first])
    ]
    return row.model_copy(update={"owed_gpus": due.gpus, "loans": lent})


def _in_units(amounts: Amounts) -> dict[str, float]:
    return {key: round(in_units(key, amount), 3) for key, amount in amounts.items()}


def _below(snapshot: Snapshot, parent: str, depth: int, due: float, waiting: Counter[str]) -> Iterator[QueueQuota]:
    """Parents come before their children."""
    tree, cards = snapshot.settings.tree, max(cards_in(snapshot.capacity), 1)
    children = [tree.accounts[name] for name in tree.children.get(parent, ())]
    if not parent and DEFAULT_QUEUE not in tree.accounts:
        children.append(Account(DEFAULT_QUEUE))
    contending = {one.name: one.weight for one in children if waiting[one.name] or snapshot.quotas.used(one.name)}
    for name, guaranteed, limit, weight in children:
        using = snapshot.quotas.used(name)
        used = {key: amount_of(key, using) for key in ("gpu", *guaranteed, *limit)}
        borrowed = {key: max(used[key] - guaranteed.get(key, 0), 0) for key in guaranteed or ["gpu"]}
        own_due = due * contending[name] / sum(contending.values()) if name in contending else 0
        yield QueueQuota(
            name=name,
            parent=parent,
            depth=depth,
            weight=weight,
            guaranteed=_in_units(guaranteed),
            limit=_in_units(limit),
            used=_in_units(used),
            borrowed=_in_units(borrowed),
            decayed_usage=round(snapshot.past_cards.get(name, 0), 2),
            share=round(cards_in(using) / cards, 4),
            fair_share=round(own_due, 4),
            waiting_jobs=waiting[name],
        )
        yield from _below(snapshot, name, depth + 1, own_due, waiting)


def _booking(snapshot: Snapshot, booking: Booking) -> BookingAnswer:
    _, start, until = booking.times
    try:
        nodes = int(snapshot.view.fleet.domain(booking.domain).sum())
    except InputError:  # The answer's warnings say why.
        nodes = 0
    return BookingAnswer(
        name=booking.name,
        domain=booking.domain,
        start=timestamp(start),
        until=timestamp(until),
        queues=booking.queues,
        nodes=nodes,
        state="coming" if snapshot.now < start else "active" if snapshot.now < until else "over",
    )


def usage(facts: Facts, query: UsageQuery) -> UsageAnswer:
    snapshot, first = facts.snapshot, _first_day(query.since, facts.snapshot.now)
    days, queues = snapshot.past_use.days, None
    if query.queue:  # One that has been removed from the settings still has a past.
        removed = query.queue not in snapshot.settings.queues
        had_use = removed and any(meter.queue == query.queue for day in days.values() for meter in day)
        queues = {query.queue} if had_use else snapshot.settings.tree.within(query.queue)
    seconds: dict[tuple[str, ...], float] = {}
    for day, meters in days.items():
        for meter, used in meters.items() if day >= first else ():
            if query.namespace in ("", meter.namespace) and (queues is None or meter.queue in queues):
                key = tuple(_date(day) if name == "day" else getattr(meter, name) for name in query.by)
                seconds[key] = seconds.get(key, 0) + used
    kept = snapshot.settings.usage.days
    warnings = (
        [f"use is kept for {kept:,} days (the setting usage.days)"] if first <= snapshot.now // DAY - kept else []
    )
    return UsageAnswer(
        since=_date(first),
        by=list(query.by),
        rows=[
            UsageRow(**dict(zip(query.by, key, strict=True)), gpu_hours=round(seconds[key] / 3600, 3))
            for key in sorted(seconds)
        ],
        gpu_hours=round(sum(seconds.values()) / 3600, 3),
        **facts.provenance(warnings=warnings, of_queues=True),
    )


def _date(day: int) -> str:
    return (_EPOCH + timedelta(day)).isoformat()


def _first_day(since: str, now: float) -> int:
    """Use is kept by whole UTC days."""
    if span := re.fullmatch(r"([0-9]{1,5}) ?([hdw])", since.strip().lower()):
        return max(int((now - int(span[1]) * _SECONDS_IN[span[2]]) // DAY), 0)
    try:
        return (date.fromisoformat(since.strip().replace("/", "-")) - _EPOCH).days
    except ValueError:
        raise InputError(
            f"since is {since!r}; give a span such as 12h, 7d or 4w, or a date such as 2027-01-31"
        ) from None
