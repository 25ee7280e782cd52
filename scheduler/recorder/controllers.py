"""Reads what a job's controller says: what it asks for, whether it is held back, and how it ended."""

from scheduler.kube.common import seconds
from scheduler.kube.kinds import Kind
from scheduler.model import keys, wire
from scheduler.model.amounts import Cards
from scheduler.model.history import Stop
from scheduler.model.objects import Workload
from scheduler.model.reasons import Cause
from scheduler.model.settings import Settings
from scheduler.model.suspension import KUEUE_QUEUE
from scheduler.model.tenancy import stated_queue
from scheduler.recorder.pods import berths_stop, declaration_of, requests_of
from scheduler.recorder.sightings import DELETED, FAILED, SUCCEEDED, ControllerSighting, End, Reason, Seen, key_of
from scheduler.recorder.stamps import Stamps, as_message, as_name, user_in
from scheduler.workloads.jobs import is_held

_LEADER_WORKER_SET = "LeaderWorkerSet"
_VOLCANO_ENDS = {"Completed": SUCCEEDED, "Failed": FAILED, "Terminated": FAILED, "Aborted": "aborted"}


def read_controller(
    kind: Kind, value: wire.Object, stamps: Stamps, settings: Settings, now: float, deleted: bool
) -> Seen:
    """One whose templates show that it makes no GPU pod counts as deleted, since it may have made some before."""
    workload, meta = kind.decode(value, settings), value.metadata
    assert isinstance(workload, Workload)
    key = key_of(kind.resource, workload.namespace, workload.uid)
    roles = [role for role in workload.roles if requests_of(role.template) or role.template.device_claims]
    leads_to_workers = _LEADER_WORKER_SET in (workload.kind, workload.owner and workload.owner.kind)
    if workload.roles and not (roles or leads_to_workers):
        return Seen(key, None, deleted=True)
    changed, copies = min(stamps.changed(now), now), max(workload.replicas, 1)
    templates = [role.template for role in roles]
    queues = (stated_queue(one) or declaration_of(one, settings).terms.queue for one in templates)
    reason, stop = _held_back(workload, changed, sum(role.count for role in roles) == 0 < len(roles))
    sighting = ControllerSighting(
        workload.uid,
        workload.kind,
        workload.namespace,
        workload.name,
        seconds(meta.creation_timestamp) or now,
        workload.owner,
        user=user_in(meta),
        queue=as_name(next(filter(None, queues), workload.terms.queue)),
        reason=reason,
        stop=stop,
        end=_end(workload, meta, stamps, changed),
        gpus=copies * sum(role.count * float(Cards().taken_by(requests_of(role.template))) for role in roles),
        pods=copies * sum(role.count for role in roles),
    )
    return Seen(key, sighting, deleted)


def _held_back(workload: Workload, changed: float, scaled_to_zero: bool) -> tuple[Reason, Stop | None]:
    switch = workload.switch
    record = switch.record if switch else None
    stop = berths_stop(record) if record and record.in_line_since is None else None  # Or else none of it ran.
    if scaled_to_zero:
        return Reason(changed, Cause.ON_HOLD.value, "it is scaled to zero"), stop
    if not (switch and switch.suspended) or (KUEUE_QUEUE in workload.labels and not record):
        return Reason(changed), stop
    if record and record.resumed is None:
        if is_held(workload):
            return Reason(changed, Cause.ON_HOLD.value, f"it has {keys.HOLD}"), stop
        return Reason(record.at, "suspended", as_message(record.why)), stop
    why = "it was suspended, and not by a scheduler"
    return Reason(changed, Cause.ON_HOLD.value, why), Stop(changed, "suspended", why=why)


def _end(workload: Workload, meta: wire.Meta, stamps: Stamps, changed: float) -> End | None:
    switch, state = workload.switch, stamps.status.state
    if switch and (switch.succeeded or switch.failed):
        return End(stamps.latest_condition or changed, SUCCEEDED if switch.succeeded else FAILED)
    if switch and switch.suspended and switch.record and switch.record.ended:
        return End(changed, berths_stop(switch.record).kind)
    if not isinstance(state, str) and state.phase in _VOLCANO_ENDS:
        return End(seconds(state.last_transition_time) or changed, _VOLCANO_ENDS[state.phase])
    deleting = seconds(meta.deletion_timestamp)
    return End(deleting, DELETED) if deleting else None
