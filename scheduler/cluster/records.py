"""Keeps what users can write on an object from passing as Berth's own word."""

from functools import lru_cache

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.formats import BindingRecord
from scheduler.model.objects import Workload
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.model.signing import Signer


@lru_cache(maxsize=256)
def _one_copy(binding: BindingRecord) -> BindingRecord:
    """A gang's members come close together, in a list as in a watch."""
    return binding


def unsigned(binding: BindingRecord) -> BindingRecord:
    """As the store keeps one that is believed, so that a gang's members share it."""
    return _one_copy(replace(binding, signature=""))


def checked_pod(pod: Pod, signer: Signer, settings: Settings) -> Pod:
    if (binding := pod.binding) is None:
        return pod
    believed = binding.scheduler in settings.served_names and signer.believes(binding, pod.uid)
    return replace(pod, binding=unsigned(binding) if believed else None)


def checked_workload(workload: Workload, signer: Signer) -> Workload:
    if not ((switch := workload.switch) and switch.record):
        return workload
    proven = signer.believes(switch.record, switch.record.subject(switch.generation))
    return replace(workload, switch=replace(switch, proven=proven))


def as_first_bound(pod: Pod, before: Pod) -> Pod:
    """A pod's records, its cards and its queue are settled at its bind, whatever is written on it later."""
    settled = before.record, before.binding, before.assignment
    if settled != (pod.record, pod.binding, pod.assignment):
        cards = before.assignment if before.assignment and before.binding else pod.assignment or before.assignment
        pod = replace(pod, record=before.record or pod.record, binding=before.binding or pod.binding, assignment=cards)
    if pod.binding is None and _named_queues(pod) != _named_queues(before):
        labels, annotations = (
            _with_queue_of(before.labels, pod.labels),
            _with_queue_of(before.annotations, pod.annotations),
        )
        pod = replace(pod, labels=labels, annotations=annotations)
    return pod


def goes_back(pod: Pod, before: Pod, signer: Signer, settings: Settings) -> bool:
    """Kubernetes undoes no bind, no deletion and no end."""
    if before.node not in ("", pod.node) or (before.terminating and not pod.terminating):
        return True
    if pod.binding and before.binding and unsigned(pod.binding) != before.binding:
        return checked_pod(pod, signer, settings).binding is not None
    return before.finished and not pod.finished


def _named_queues(pod: Pod) -> tuple[str | None, str | None]:
    return pod.labels.get(keys.QUEUE), pod.annotations.get(keys.QUEUE)


def _with_queue_of(before: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    others = {key: value for key, value in now.items() if key != keys.QUEUE}
    return others | {keys.QUEUE: before[keys.QUEUE]} if keys.QUEUE in before else others
