"""What sibling queues are due, and what they have of each other's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from scheduler.model.amounts import CARD, Amounts, amount_of, in_units, is_about_gpus
from scheduler.model.gpu_models import is_model, key_matches
from scheduler.model.queues import Account
from scheduler.queries.models import Lender

_MOST_LENDERS = 20


def borrowed_by(account: Account, used: Amounts) -> Amounts:
    """By each key of its guarantee, and by each model that none of those covers."""
    guaranteed, models = account.guaranteed, [key for key in account.guaranteed if is_model(key)]
    keys = [*guaranteed] if any(map(is_about_gpus, guaranteed)) else [*guaranteed, "gpu"]
    if models and "gpu" not in guaranteed:
        keys += [name for name in used if is_model(name) and not any(key_matches(key, name) for key in models)]
    return {key: max(amount_of(key, used) - guaranteed.get(key, 0), 0) for key in keys}


def lenders_among(siblings: Sequence[Account], used: Mapping[str, Amounts], pool: Amounts) -> dict[str, list[Lender]]:
    """By borrower. What is guaranteed to nobody goes first, and then each unused guarantee, in proportion."""
    lenders = defaultdict[str, list[Lender]](list)
    for key in sorted({key for one in siblings for key in one.guaranteed if is_about_gpus(key)}):
        own = {one.name: _guarantee(one, key, used[one.name]) for one in siblings}
        above = {name: amount_of(key, used[name]) - amount for name, amount in own.items()}
        borrowed = {name: amount for name, amount in above.items() if amount > 0}
        unused = {name: -amount for name, amount in above.items() if amount < 0}
        all_borrowed, all_unused = sum(borrowed.values()), sum(unused.values())
        lent = min(all_borrowed - max(amount_of(key, pool) - sum(own.values()), 0), all_unused)
        largest = sorted(unused, key=unused.__getitem__, reverse=True)[:_MOST_LENDERS]
        for borrower, lender in product(borrowed if lent > 0 else (), largest):
            amount = in_units(key, lent) * borrowed[borrower] / all_borrowed * unused[lender] / all_unused
            lenders[borrower].append(Lender(queue=lender, resource=key, amount=round(amount, 3)))
    return lenders


def _guarantee(account: Account, key: str, used: Amounts) -> int:
    """A guarantee in other terms covers what the queue uses, and lends nothing in these."""
    if key in account.guaranteed:
        return account.guaranteed[key]
    if key == "gpu":
        return min(used.get("gpu", 0), round(guaranteed_cards(account)))
    return min(amount_of(key, used), account.guaranteed.get("gpu", 0) * CARD)


def guaranteed_cards(account: Account) -> float:
    by_model = sum(amount for key, amount in account.guaranteed.items() if is_model(key)) / CARD
    return max(account.guaranteed.get("gpu", 0), by_model)


def fair_shares(due: float, guaranteed: Mapping[str, float], weights: Mapping[str, float]) -> dict[str, float]:
    """Each gets the larger of its guarantee and its weight's part of what the other guarantees leave."""
    settled: dict[str, float] = {}
    while open_weights := {name: weight for name, weight in weights.items() if name not in settled}:
        each = max(due - sum(settled.values()), 0) / sum(open_weights.values())
        if not (below := {name: guaranteed[name] for name in open_weights if guaranteed[name] > each * weights[name]}):
            return settled | {name: each * weight for name, weight in open_weights.items()}
        settled |= below
    return {name: share * due / max(sum(settled.values()), due) for name, share in settled.items()}
