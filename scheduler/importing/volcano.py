"""Volcano: `deserved` is lent and reclaimed, as a guarantee is, and `guarantee` is the part that is never lent."""

from scheduler.importing.draft import Amounts, Documents, Draft, DraftQueue, Wanted, amount_of, key_of, spec_of
from scheduler.model import wire
from scheduler.model.queues import EVERYONE

QUEUES = Wanted("scheduling.volcano.sh", ("v1beta1",), "Queue", "queues")
WANTED = (QUEUES,)
_ROOT = "root"


class _Guarantee(wire.Wire, frozen=True):
    resource: wire.Quantities = {}


class _Spec(wire.Wire, frozen=True):
    weight: wire.Int32 = 1
    parent: str = ""
    capability: wire.Quantities = {}
    deserved: wire.Quantities = {}
    guarantee: _Guarantee = _Guarantee()
    reclaimable: bool = True
    dequeue_strategy: str = "traverse"


def read(documents: Documents) -> Draft:
    draft = Draft()
    for one in (one for one in documents[QUEUES] if one.metadata.name != _ROOT):
        name = one.metadata.name
        spec = spec_of(one, _Spec, f"Queue {name}")
        limit, deserved, kept = (
            _amounts(name, some, draft) for some in (spec.capability, spec.deserved, spec.guarantee.resource)
        )
        guaranteed = {key: max(deserved.get(key, 0), kept.get(key, 0)) for key in deserved | kept}
        lend = {key: guaranteed[key] - amount for key, amount in kept.items() if amount}
        parent = "" if spec.parent == _ROOT else spec.parent
        draft.queues[name] = DraftQueue(parent, guaranteed, limit, lend, max(spec.weight, 1))
        draft.leave_fields(one, _Spec.__struct_encode_fields__, name)
        if not deserved:
            draft.leave("a share by weight alone orders the line, and is not reclaimed; give it a guarantee", name)
        if not spec.reclaimable:
            draft.leave(
                "reclaimable: false is not kept, since what is borrowed can be reclaimed; see min_runtime", name
            )
        if spec.dequeue_strategy != "traverse":
            draft.leave("fifo: later jobs may start first, and one that has waited long has nodes reserved", name)
        if one.status.get("state", "Open") != "Open":
            draft.leave("it is closed; hold its jobs, or give it a limit of 0", name)
        if "volcano.sh/hierarchy" in (one.metadata.annotations or {}):
            draft.leave("the annotation volcano.sh/hierarchy is not read; give it a parent", name)
    for name, queue in draft.queues.items():
        queue.namespaces = [] if draft.children_of(name) else [EVERYONE]
    draft.leave("any namespace may use any queue, as in Volcano; list each queue's namespaces to keep teams apart")
    draft.leave("the scheduler's own configuration is not read; Berth preempts and reclaims unless preemption is off")
    return draft


def _amounts(name: str, quantities: wire.Quantities, draft: Draft) -> Amounts:
    amounts: Amounts = {}
    for resource, quantity in quantities.items():
        if (key := key_of(resource)) is None:
            draft.leave(f"queues do not count {resource}", name)
        elif (amount := amount_of(resource, quantity)) is not None:
            amounts[key] = amounts.get(key, 0) + amount
    return amounts
