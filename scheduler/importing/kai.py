"""KAI: its amounts are GPUs, thousandths of a core and megabytes, and -1 is no bound."""

import math
from typing import Annotated

import durationpy
import msgspec

from scheduler.importing.draft import GPU, Documents, Draft, DraftQueue, Wanted, spec_of
from scheduler.model import wire
from scheduler.model.queues import EVERYONE
from scheduler.model.resources import CPU, MEMORY
from topology.errors import InputError

QUEUES = Wanted("scheduling.run.ai", ("v2",), "Queue", "queues")
WANTED = (QUEUES,)
_UNITS = {GPU: 1, CPU: 1, MEMORY: 10**6}
_Number = Annotated[float, msgspec.Meta(ge=-1, le=2**53)]


class _Resource(wire.Wire, frozen=True):
    quota: _Number = 0
    limit: _Number = 0
    over_quota_weight: _Number = 0


class _Spec(wire.Wire, frozen=True):
    display_name: str = ""
    parent_queue: str = ""
    resources: dict[str, _Resource] = {}
    preempt_min_runtime: str = ""
    reclaim_min_runtime: str = ""


def read(documents: Documents) -> Draft:
    draft = Draft()
    for one in documents[QUEUES]:
        name = one.metadata.name
        spec = spec_of(one, _Spec, f"Queue {name}")
        draft.queues[name] = queue = DraftQueue(spec.parent_queue)
        draft.leave_fields(one, _Spec.__struct_encode_fields__, name)
        for key in _UNITS.keys() & spec.resources.keys():
            _add_resource(name, queue, key, spec.resources[key], draft)
        queue.guaranteed, queue.limit = dict(sorted(queue.guaranteed.items())), dict(sorted(queue.limit.items()))
        runtimes = {_seconds(name, text) for text in (spec.preempt_min_runtime, spec.reclaim_min_runtime)}
        queue.min_runtime = max(runtimes)
        if len(runtimes) > 1:
            draft.leave("one min_runtime holds for preemption and reclaim alike, and it is the longer", name)
    for name, queue in draft.queues.items():
        queue.namespaces = [] if draft.children_of(name) else [EVERYONE]
    draft.leave("any namespace may use any queue, as in KAI; list each queue's namespaces to keep teams apart")
    draft.leave("a priority of 100 or more does not keep a job from being preempted within its queue")
    return draft


def _add_resource(name: str, queue: DraftQueue, key: str, resource: _Resource, draft: Draft) -> None:
    quota, limit = resource.quota, resource.limit
    if quota < 0 <= limit:
        quota = limit
    if key == GPU and quota < 0:
        draft.leave("an unlimited quota is no guarantee; give it a number", name)
    if key == GPU and resource.over_quota_weight > 0:
        queue.weight = resource.over_quota_weight
    elif key == GPU and quota >= 0:  # With no weight it gets nothing beyond its quota.
        limit = quota if limit < 0 else min(limit, quota)
    if key == GPU and (quota % 1 or limit % 1):
        draft.leave("part of a GPU was rounded down; a GPU model's key, such as H100, takes fractions", name)
    if quota > 0:
        queue.guaranteed[key] = math.floor(quota * _UNITS[key])
    if limit >= 0:
        queue.limit[key] = math.floor(limit * _UNITS[key])


def _seconds(name: str, text: str) -> float:
    try:
        return durationpy.from_str(text).total_seconds() if text else 0
    except (durationpy.DurationError, OverflowError) as error:
        raise InputError(f"Queue {name} cannot be read: {text[:40]!r} is not a duration") from error
