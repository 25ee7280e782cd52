"""The marks by which other programs say that a node is about to go."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from scheduler.model.selectors import Taint

IMMINENT_NOTICE = 60.0
"""The most that a job gets where its node's end is imminent. It is half of what AWS gives a spot instance."""


class Departure(Struct, frozen=True):
    why: str
    """It follows the node's name."""
    imminent: bool = False
    """Its pods are about to be ended, whether or not they have somewhere else to go."""

    def concerns(self, holds_gpus: bool) -> bool:
        """Short of the whole node's going, it is only the GPUs that are at risk."""
        return self.imminent or holds_gpus


_AWS = "aws-node-termination-handler/"
_UPGRADE = "is having its GPU driver upgraded"
_BY_TAINT = {
    _AWS + "spot-itn": Departure("is being reclaimed by its cloud", True),
    _AWS + "asg-lifecycle-termination": Departure("is being removed from its group", True),
    _AWS + "scheduled-maintenance": Departure("is due for its cloud's maintenance", True),
    _AWS + "rebalance-recommendation": Departure("may soon be reclaimed by its cloud"),
    "cloud.google.com/impending-node-termination": Departure("is about to be shut down by its cloud", True),
    "remediator.kubernetes.azure.com/unschedulable": Departure("is due for its cloud's maintenance", True),
    "karpenter.sh/disrupted": Departure("is being replaced by Karpenter", True),
}
_BY_LABEL = {
    "cloud.google.com/active-node-maintenance": {"ONGOING": Departure("is under its cloud's maintenance", True)},
    # With upgrade-required a node only waits for its turn, which can take days.
    "nvidia.com/gpu-driver-upgrade-state": {
        **dict.fromkeys(
            ("cordon-required", "node-maintenance-required", "wait-for-jobs-required"), Departure(_UPGRADE)
        ),
        **dict.fromkeys(("pod-deletion-required", "drain-required"), Departure(_UPGRADE, True)),
    },
}


def announced_departure(labels: Mapping[str, str], taints: Iterable[Taint]) -> Departure | None:
    found = [_BY_TAINT.get(taint.key) for taint in taints]
    found += [by_value.get(labels.get(key, "")) for key, by_value in _BY_LABEL.items()]
    return max(filter(None, found), key=lambda departure: departure.imminent, default=None)
