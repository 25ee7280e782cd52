"""kube-scheduler's rules between pods, one pod at a time, from plain labels and sharing no code with the planner."""

from functools import cache
from typing import NamedTuple


class Term(NamedTuple):
    key: str
    app: str
    """Selects the pods of this app; with a leading "!", those of any other."""

    def selects(self, pod):
        return pod.app != self.app[1:] if self.app.startswith("!") else pod.app == self.app


class Kind(NamedTuple):
    app: str
    gpus: int = 1
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    spread: tuple[tuple[Term, int, int], ...] = ()
    """With maxSkew and minDomains."""


def lets_in(labels, there, pod, node):
    """`labels` are each node's, and `there` is pairs of a pod and its node."""

    def beside(key, other):
        return key in labels[node] and labels[other].get(key) == labels[node][key]

    for other, where in there:
        if any(term.selects(other) and beside(term.key, where) for term in pod.anti_affinity):
            return False
        if any(term.selects(pod) and beside(term.key, where) for term in other.anti_affinity):
            return False

    keys = [term.key for term in pod.affinity]
    liked = [where for other, where in there if all(term.selects(other) for term in pod.affinity)]
    first = not any(key in labels[where] for key in keys for where in liked)
    first = first and all(term.selects(pod) for term in pod.affinity)
    if not all(key in labels[node] and (first or any(beside(key, where) for where in liked)) for key in keys):
        return False

    counted = [name for name in labels if all(term.key in labels[name] for term, _, _ in pod.spread)]
    for term, skew, least in pod.spread:
        if node not in counted:
            return False
        counts = {labels[name][term.key]: 0 for name in counted}
        for other, where in there:
            if where in counted and term.selects(other):
                counts[labels[where][term.key]] += 1
        floor = min(counts.values()) if len(counts) >= least else 0
        if counts[labels[node][term.key]] + term.selects(pod) - floor > skew:
            return False
    return True


def lets_all_in(labels, there, seated):
    """In some order."""

    @cache
    def finishes(left):
        done = list(seated)
        for entry in left:
            done.remove(entry)
        return not left or any(
            lets_in(labels, [*there, *done], *entry) and finishes(left[:at] + left[at + 1 :])
            for at, entry in enumerate(left)
        )

    return finishes(tuple(sorted(seated)))
