"""Who may use what, and who uses it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from scheduler.analysis.loans import Owed, loans, owed
from scheduler.analysis.snapshot import Snapshot
from scheduler.model.amounts import Amounts, amount_of, cards_in, in_units
from scheduler.model.history import DAY, HistoryAway, Reading
from scheduler.model.queues import DEFAULT_QUEUE, Account, Booking
from scheduler.model.text import timestamp
from scheduler.queries.entitlements import borrowed_by, fair_shares, guaranteed_cards, lenders_among
from scheduler.queries.facts import Facts
from scheduler.queries.idle import UseNow, by_model
from scheduler.queries.models import (
    BookingAnswer,
    BudgetAnswer,
    QueueQuota,
    QuotaAnswer,
    QuotaQuery,
)
from scheduler.queries.parts import Loan
from scheduler.queues.gpu_budgets import spending
from topology.errors import InputError

_MOST_JOBS = 20
_SHORTFALL_DAYS = 7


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
    answer = QuotaAnswer(
        queues=[_with_loans(snapshot, row, due[row.name]) if row.name in due else row for row in rows],
        bookings=[_booking(snapshot, booking) for booking in snapshot.settings.bookings],
        **facts.provenance(of_queues=True),
    )
    _add_use_and_budgets(snapshot, answer.queues)
    return _with_shortfalls(facts, answer)


def _add_use_and_budgets(snapshot: Snapshot, rows: Iterable[QueueQuota]) -> None:
    below, budgets = defaultdict(list), spending(snapshot.settings, snapshot.past_use, snapshot.now)
    for meter, used in UseNow(snapshot).cards.items():
        for account in snapshot.settings.tree.path(meter.queue):
            below[account.name].append((meter, used))
    for row in rows:
        row.models = by_model(below[row.name])
        if one := budgets.get(row.name):
            hours, renews = round(one.gpu_hours, 3), timestamp(one.renews)
            row.budget = BudgetAnswer(**dict(one.budget), spent_gpu_hours=hours, renews=renews, state=one.state)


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
    using = {one.name: snapshot.quotas.used(one.name) for one in children}
    contending = [one for one in children if waiting[one.name] or using[one.name]]
    guarantees = {one.name: guaranteed_cards(one) / cards for one in contending}
    fair = fair_shares(due, guarantees, {one.name: one.weight for one in contending})
    lenders = lenders_among(
        children, using, tree.accounts[parent].guaranteed if parent in tree.accounts else snapshot.capacity
    )
    for account in children:
        name, guaranteed, limit, weight = account
        borrowed = borrowed_by(account, using[name])
        yield QueueQuota(
            name=name,
            parent=parent,
            depth=depth,
            weight=weight,
            guaranteed=_in_units(guaranteed),
            limit=_in_units(limit),
            used=_in_units({key: amount_of(key, using[name]) for key in ("gpu", *borrowed, *limit)}),
            borrowed=_in_units(borrowed),
            lenders=lenders.get(name, []),
            decayed_usage=round(snapshot.past_cards.get(name, 0), 2),
            share=round(cards_in(using[name]) / cards, 4),
            fair_share=round(fair.get(name, 0), 4),
            waiting_jobs=waiting[name],
        )
        yield from _below(snapshot, name, depth + 1, fair.get(name, 0), waiting)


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


def _with_shortfalls(facts: Facts, answer: QuotaAnswer) -> QuotaAnswer:
    if facts.past is None or not any(row.guaranteed for row in answer.queues):
        return answer
    archive = facts.archive
    try:
        found = archive.read(Reading("shortfalls", archive.now - (_SHORTFALL_DAYS - 1) * DAY))
    except HistoryAway as error:
        return answer.model_copy(update={"not_checked": [*answer.not_checked, f"time below guarantees, as {error}"]})
    longest_first = sorted(found.shortfalls, key=lambda row: -row[2])
    for row in answer.queues:
        row.below_guarantee_seconds = {cause: round(time) for queue, cause, time in longest_first if queue == row.name}
    return answer
