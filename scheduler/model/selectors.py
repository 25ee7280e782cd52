"""Label selectors, taints and tolerations, with Kubernetes' rules."""

import re
from collections.abc import Mapping

from msgspec import Struct

NODE_NAME = "metadata.name"
"""Stands for the node's name in a requirement, as in matchFields."""
FEATURE = "has feature "
"""With a name after it, it stands for one of the node's features. No label has a space."""
HOSTNAME = "kubernetes.io/hostname"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Requirement(Struct, frozen=True, omit_defaults=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                try:
                    difference = int(value or "") - int(self.values[0])
                except (ValueError, IndexError):
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


Term = tuple[Requirement, ...]
"""All must hold."""
AnyOf = tuple[Term, ...]
"""One must hold."""


def equalities(labels: Mapping[str, str]) -> Term:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def on_node(name: str) -> AnyOf:
    return ((Requirement(NODE_NAME, "In", (name,)),),)


def with_feature(name: str) -> AnyOf:
    return ((Requirement(FEATURE + name, "Exists"),),)


def matches(term: Term, labels: Mapping[str, str]) -> bool:
    return all(requirement.admits(labels.get(requirement.key)) for requirement in term)


class Taint(Struct, frozen=True, omit_defaults=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Struct, frozen=True, omit_defaults=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    @property
    def understood(self) -> bool:
        return self.operator in ("", "Equal", "Exists", "Gt", "Lt")

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            numbers = all(map(_INTEGER.fullmatch, (self.value, taint.value)))
            return numbers and Requirement(taint.key, self.operator, (self.value,)).admits(taint.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")
