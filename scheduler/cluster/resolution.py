"""Fills in all that other objects and the settings say about a pod."""

from collections.abc import Iterable

from msgspec.structs import fields, replace

from scheduler.model import hami
from scheduler.model.objects import Key, Terms
from scheduler.model.pod import Pod
from scheduler.model.rules import NAMESPACE_NAME
from scheduler.model.settings import Settings
from scheduler.model.suspension import Job
from scheduler.model.suspicion import Avoidance, family_of
from scheduler.model.tenancy import may_stop, queue_of
from scheduler.model.time_limits import limit_in
from scheduler.workloads.attachments import late_with_attachments, with_attachments
from scheduler.workloads.controllers import Lookup
from scheduler.workloads.declarations import Declaration, declare
from scheduler.workloads.jobs import job_of
from topology.errors import InputError

_PROGRESS = (
    *("node", "nominated", "refusal", "reported", "record", "binding", "started", "creating", "marked_unscheduled"),
    *("terminating", "deletion_due", "on_failed_node", "on_leaving_node", "stop_at"),
)
_FILLED_IN = (
    *("queue", "job", "job_deadline", "time_left", "stepped_back_to", "avoided", "notice", "saves_on_stop"),
    *("images", "siblings", "share_limits", "rollout"),
)
"""A pod whose bind has just been accepted is resolved again, and has these from the last time."""
_AS_SUBMITTED = {field.name: field.default for field in fields(Pod) if field.name in _PROGRESS + _FILLED_IN}
_ANNOTATIONS_FULL = Terms(
    error="its annotations are too near the limit of 256 KiB for those that a bind adds; shorten them"
)


def resolve(pod: Pod, lookup: Lookup, settings: Settings) -> tuple[Pod, Declaration]:
    return _completed(pod, declare(pod, lookup, settings), lookup, settings)


def _completed(pod: Pod, declaration: Declaration, lookup: Lookup, settings: Settings) -> tuple[Pod, Declaration]:
    if pod.shape.rules and pod.pending and _lacks_namespaces(pod, lookup):
        unchecked = tuple(sorted({*pod.shape.unchecked, "its namespaceSelector, as no Namespaces were read"}))
        pod = replace(pod, shape=replace(pod.shape, unchecked=unchecked))
    queue, remark = queue_of(pod, declaration.terms.queue, settings)
    if remark:
        declaration = declaration._replace(terms=declaration.terms.over(remark))
    if pod.annotations_full and pod.pending:
        declaration = declaration._replace(terms=declaration.terms.over(_ANNOTATIONS_FULL))
    if pod.containers and (notes := hami.not_honoured(pod.shape.requests, pod.annotations)):
        declaration = declaration._replace(terms=declaration.terms.over(Terms(notes=notes)))
    if declaration.late and not pod.finished:
        late = tuple(
            one._replace(template=late_with_attachments(one.template, pod, lookup)) for one in declaration.late
        )
        declaration = declaration._replace(late=late)
    pod = with_attachments(pod, lookup)
    avoided = pod.avoided
    if pod.pending and pod.shape.accelerated:
        avoidance = lookup(("Avoidance", pod.namespace, family_of(pod, declaration.name)))
        avoided = avoidance.nodes if isinstance(avoidance, Avoidance) else frozenset()
    job = job_of(pod, lookup, settings)
    try:
        left = _time_left(limit_in(settings.tree, queue, declaration.terms.time_limit), job) if pod.pending else None
    except InputError as error:
        left, declaration = None, declaration._replace(terms=declaration.terms.over(Terms(error=str(error))))
    left = left if left and may_stop(pod, settings) else None
    if pod.placeholder:  # Resuming the job starts its clock afresh.
        limits = filter(None, (pod.time_limit, job.time_limit if job else None))
        pod, declaration = replace(pod, time_limit=min(limits, default=None)), declaration._replace(deadline=None)
    terms = declaration.terms
    pod = replace(
        pod,
        queue=queue,
        job=job,
        job_deadline=declaration.deadline,
        time_left=left,
        stepped_back_to=declaration.stepped_back_to,
        avoided=avoided,
        notice=terms.notice and min(terms.notice, settings.tree.max_notice(queue)),
        saves_on_stop=terms.saves_on_stop,
    )
    if pod.pending and (declaration.siblings or declaration.share_limits or declaration.rollout):
        pod = replace(
            pod, siblings=declaration.siblings, share_limits=declaration.share_limits, rollout=declaration.rollout
        )
    return pod, declaration


def _time_left(limit: float | None, job: Job | None) -> float | None:
    earlier = job.record.time_left if job and job.record else None
    return min(limit, earlier) if limit and earlier else limit or earlier


class Resolver:
    """Spares the reading of declarations, which is most of the cost, where they cannot differ.

    Most pods of a cluster are running replicas, and a list gives those of one owner in a row. And a pod that
    is starting comes several times, with only its progress changed.
    """

    def __init__(self) -> None:
        self._sibling: tuple[object, Pod, Declaration, list[Key]] | None = None
        self._starting: dict[str, tuple[Pod, Declaration, tuple[Key, ...]]] = {}

    def object_changed(self, readers: Iterable[str]) -> None:
        self._sibling = None
        for uid in readers:
            self.forget(uid)

    def settings_changed(self) -> None:
        self._sibling, self._starting = None, {}

    def forget(self, uid: str) -> None:
        self._starting.pop(uid, None)

    def resolve(self, pod: Pod, lookup: Lookup, settings: Settings, reads: list[Key]) -> tuple[Pod, Declaration]:
        """`reads` is where `lookup` notes its keys."""
        if pod.phase == "Pending":
            return _completed(pod, self._declare_once(pod, lookup, settings, reads), lookup, settings)
        self.forget(pod.uid)
        if not (pod.owner and pod.occupies) or pod.containers or pod.has_claims:
            return resolve(pod, lookup, settings)
        bound_in = pod.binding and pod.binding.queue
        likeness = pod.owner, pod.namespace, pod.labels, pod.annotations, pod.group, pod.scheduler, bound_in
        if self._sibling and self._sibling[0] == likeness:
            _, sibling, declaration, reads[:] = self._sibling
            return replace(pod, queue=sibling.queue, stepped_back_to=sibling.stepped_back_to), declaration
        resolved, declaration = resolve(pod, lookup, settings)
        if not (declaration.name or resolved.job or resolved.job_deadline or resolved.saves):
            self._sibling = likeness, resolved, declaration, reads
        return resolved, declaration

    def _declare_once(self, pod: Pod, lookup: Lookup, settings: Settings, reads: list[Key]) -> Declaration:
        submitted = replace(pod, **_AS_SUBMITTED)
        if (known := self._starting.pop(pod.uid, None)) and known[0] == submitted:
            reads[:] = known[2]
        else:
            known = submitted, declare(submitted, lookup, settings), tuple(reads)
        self._starting[pod.uid] = known
        return known[1]


def _lacks_namespaces(pod: Pod, lookup: Lookup) -> bool:
    """A selector on the name alone needs none. A manifest's own namespace may not exist yet."""
    asked = {requirement.key for term in pod.shape.rules.terms for requirement in term.namespace_selector or ()}
    return bool(asked - {NAMESPACE_NAME}) and not any(
        lookup(("Namespace", "", name)) for name in ("default", pod.namespace)
    )
