"""Which HyperNodes select a node, by its name or its labels, in one look and not one for each of them."""

from collections.abc import Iterable, Iterator, Sequence

import re2

from scheduler.model.node import Node
from scheduler.model.objects import HyperNode
from scheduler.model.selectors import Term, matches
from topology.errors import InputError

_Pattern = tuple[str, str]
"""With the name of its HyperNode."""


def check_pattern(pattern: str) -> None:
    try:
        _compiled([pattern])
    except re2.error:
        raise InputError(f"regexMatch {pattern[:80]!r} is not a regular expression") from None


def _compiled(patterns: Iterable[str]) -> re2.Set:
    """RE2, as in Go, so the syntax is Volcano's and no pattern takes long."""
    options = re2.Options()
    options.log_errors = False
    together = re2.Set.SearchSet(options)
    for pattern in patterns:
        together.Add(pattern)
    together.Compile()
    return together


def _in_sets(patterns: Sequence[_Pattern]) -> Iterator[tuple[re2.Set, list[str]]]:
    """RE2 limits the size of one set. Each pattern is known to fit by itself."""
    try:
        yield _compiled(pattern for pattern, _ in patterns), [name for _, name in patterns]
    except re2.error:
        yield from _in_sets(patterns[: len(patterns) // 2])
        yield from _in_sets(patterns[len(patterns) // 2 :])


class Selection:
    def __init__(self, hypernodes: Sequence[HyperNode] = ()) -> None:
        patterns = [(pattern, one.name) for one in hypernodes for pattern in one.patterns]
        self._sets = list(_in_sets(patterns)) if patterns else []
        self._by_label: dict[tuple[str, str], list[tuple[Term, str]]] = {}
        """Terms under a label that they need."""
        self._others: list[tuple[Term, str]] = []
        for term, name in ((term, one.name) for one in hypernodes for term in one.selectors):
            if needed := next((requirement for requirement in term if requirement.operator == "In"), None):
                for value in needed.values:
                    self._by_label.setdefault((needed.key, value), []).append((term, name))
            else:
                self._others.append((term, name))

    def of(self, node: Node) -> set[str]:
        labelled = node.labels.items() & self._by_label.keys() if self._by_label else ()
        terms = [*self._others, *(entry for label in labelled for entry in self._by_label[label])]
        found = {name for term, name in terms if matches(term, node.labels)}
        return found.union(names[at] for together, names in self._sets for at in together.Match(node.name) or ())
