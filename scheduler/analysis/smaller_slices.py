"""What less would do for a job that uses little of its cards."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from scheduler.analysis.idleness import cards_of, jobs_among, name_of
from scheduler.analysis.snapshot import Snapshot
from scheduler.model import hami
from scheduler.model.amounts import MIG_PROFILE, Cards
from scheduler.model.gpu_use import Peaks
from scheduler.model.pod import Pod
from scheduler.model.resources import NVIDIA_GPU
from scheduler.model.text import counted, roughly

_HEADROOM = 1.2
_WORTH_SAYING = 0.5
"""Of a card. A slice that is larger saves too little."""


class Underused(NamedTuple):
    name: str
    pods: Sequence[Pod]
    """Those with GPUs."""
    advice: str


class _Offer(NamedTuple):
    """A MIG profile that some node has."""

    share: float
    compute: float
    mebibytes: int
    request: str


class _Adviser:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._fleet = snapshot, snapshot.view.fleet

    @cached_property
    def _offers(self) -> dict[str, list[_Offer]]:
        """By model, the smallest first."""
        nodes, offers = filter(None, self._fleet.nodes), dict[str, set[_Offer]]()
        for cards, allocatable in {(Cards.of(node), node.allocatable) for node in nodes}:
            for resource, _ in allocatable:
                if profile := MIG_PROFILE.search(cards.product if resource == NVIDIA_GPU else resource):
                    request = f"a node of {cards.product}" if resource == NVIDIA_GPU else resource
                    size = int(profile[1]) / cards.mig_slices, 1000 * int(profile[2])
                    offers.setdefault(cards.model, set()).add(_Offer(float(cards.share(resource)), *size, request))
        return {model: sorted(own) for model, own in offers.items()}

    @cached_property
    def _shares_cards(self) -> bool:
        return any(node and node.chooses_cards for node in self._fleet.nodes)

    def advice(self, pod: Pod, peaks: Peaks) -> str:
        """For pods like this one, which has whole cards."""
        lately = f"in the last {roughly(self._snapshot.gpu_use.until - peaks.since)}"
        if peaks.devices < pod.size.gpu:
            used = f"{peaks.devices} of its {counted(pod.size.gpu, 'GPU')}"
            return f"{lately}, no pod used more than {used}; ask for {peaks.devices}"
        if pod.size.gpu == 1 and (
            smaller := self._smaller(Cards.of(self._fleet.node(self._fleet.rows[pod.node])), peaks)
        ):
            return f"{lately}, it used at most {peaks.activity:.0%} of a GPU and {peaks.mebibytes:,.0f} MiB; {smaller}"
        return ""

    def _smaller(self, cards: Cards, peaks: Peaks) -> str:
        compute, mebibytes = _HEADROOM * peaks.activity, _HEADROOM * peaks.mebibytes
        for offer in self._offers.get(cards.model, ()):
            if offer.share <= _WORTH_SAYING and offer.compute >= compute and offer.mebibytes >= mebibytes:
                return f"{offer.request} would do"
        if not (whole := 1024 * cards.gigabytes) or (share := max(compute, mebibytes / whole)) > _WORTH_SAYING:
            return ""
        if self._shares_cards:
            amounts = f"{hami.MEMORY}: {1024 * math.ceil(mebibytes / 1024)}, {hami.CORES}: {math.ceil(100 * compute)}"
            return f"a share with {amounts} would do"
        return f"1/{min(int(1 / share), 7)} of a card would do, though no node offers such a slice"


def underused_jobs(snapshot: Snapshot) -> Iterator[Underused]:
    """One that has used nothing is idle instead."""
    uses, adviser = snapshot.gpu_use.pods, _Adviser(snapshot)
    measured = (pod for pod in snapshot.gpu_pods if pod.uid in uses) if uses else ()
    light = {pod.uid: None for pod in measured if _is_light(pod, uses[pod.uid].peaks) and not _shares(snapshot, pod)}
    for pods in jobs_among(snapshot, light):
        holders = [pod for pod in pods if pod.holds_gpus]
        if not all(pod.uid in light for pod in holders):
            continue
        each = [peaks for pod in holders if (peaks := uses[pod.uid].peaks)]
        most = Peaks(*(max(getattr(peaks, name) for peaks in each) for name in Peaks.__struct_fields__))
        if most.devices and (advice := adviser.advice(holders[0], most)):
            yield Underused(name_of(snapshot, holders[0]), holders, advice)


def _shares(snapshot: Snapshot, pod: Pod) -> bool:
    return bool(pod.on_cards) and sum(cards_of(snapshot, pod).values()) < pod.size.gpu


def _is_light(pod: Pod, peaks: Peaks | None) -> bool:
    return peaks is not None and (peaks.devices < pod.size.gpu or _HEADROOM * peaks.activity <= _WORTH_SAYING)
