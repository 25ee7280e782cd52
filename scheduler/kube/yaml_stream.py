"""Reads YAML one item at a time, and gives only what JSON can hold. Memory follows the largest object, not the file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

import yaml
from yaml.composer import Composer

from scheduler.model.limits import MAX_NESTING
from topology.errors import InputError

_TAG = "tag:yaml.org,2002:"
_MAX_ALIASED_NODES = 1_000_000
_LONGEST_NUMBER = 100
_CHARACTERS_IN_A_NODE = 32
_CODE_FENCE = re.compile(r"^```\w{0,20}(?=\r?$)", re.MULTILINE)
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "node_selector")


def not_valid(problem: object, line: int) -> InputError:
    """Without the text around it, which may be a secret."""
    return InputError(f"it is not valid JSON or YAML, or is cut off: {problem} on line {line}")


def unpasted(text: str) -> str:
    """Without what copying from a web page or a chat adds. YAML would take a no-break space for part of a key."""
    return (_CODE_FENCE.sub("", text) if "```" in text else text).replace("\xa0", " ")


def _refuse_repeats(keys: Iterable[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise InputError(f"the key {repeated[0][:80]!r} appears twice; put its values under one")


class _Unpasted:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> str:
        return unpasted(self._stream.read(size) + self._stream.readline(size))


class YamlCursor(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer, which can stop after each item and count depth and aliases."""

    def __init__(self, stream: IO[str], *, distinct_keys: bool = False) -> None:
        yaml.CSafeLoader.__init__(self, _Unpasted(stream))
        Composer.__init__(self)
        self.closed, self._distinct_keys = False, distinct_keys
        self._depth = self._nodes = self._aliased = 0
        self._sizes: dict[str, int] = {}

    def documents(self) -> Iterator[None]:
        self.get_event()
        while not self.check_event(yaml.StreamEndEvent):
            self.get_event()
            in_brackets = getattr(self.peek_event(), "flow_style", False)
            yield
            ends_in_dots = getattr(self.get_event(), "explicit", False)
            self.closed, self.anchors = in_brackets or ends_in_dots, {}

    def at_mapping(self) -> bool:
        return bool(self.check_event(yaml.MappingStartEvent))

    def at_sequence(self) -> bool:
        return bool(self.check_event(yaml.SequenceStartEvent))

    def entries(self) -> Iterator[None]:
        self.get_event()
        while not self.check_event(yaml.SequenceEndEvent, yaml.MappingEndEvent):
            yield
        self.get_event()

    def keys(self) -> Iterator[str]:
        return (str(self.value()) for _ in self.entries())

    def value(self) -> Any:
        return self.construct_document(self.compose_node(None, None))

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before = self._nodes
        self._depth += 1
        self._nodes += 1 + len(getattr(event, "value", "")) // _CHARACTERS_IN_A_NODE
        if isinstance(event, yaml.AliasEvent):
            size = self._sizes.get(event.anchor or "", 0 if event.anchor not in self.anchors else _MAX_ALIASED_NODES)
            self._nodes, self._aliased = self._nodes + size, self._aliased + size
        if self._depth > MAX_NESTING or self._aliased >= _MAX_ALIASED_NODES:
            raise InputError(f"the YAML nests deeper than {MAX_NESTING}, or its aliases repeat without bound")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if self._distinct_keys and isinstance(event, yaml.MappingStartEvent):
            _refuse_repeats(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._sizes[event.anchor] = self._nodes - before
        return node

    def _mapping(self, node: Any) -> dict[Any, Any]:
        """Empty keys are as if absent, and a key or label typed without quotes is the text that was typed."""
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
            texts = [value] if key.value in ("status", "value") else value.value if key.value == "values" else []
            if key.value in _TEXT_MAPS and isinstance(value, yaml.MappingNode):
                texts = [entry for _, entry in value.value]
            for entry in texts:
                if isinstance(entry, yaml.ScalarNode) and (entry.value or entry is not value):
                    entry.tag = _TAG + "str"
        return {key: value for key, value in self.construct_mapping(node, deep=True).items() if value is not None}

    def _number_or_flag(self, node: Any) -> Any:
        text = self.construct_scalar(node)
        if len(text) > _LONGEST_NUMBER:
            return text
        try:
            return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        except (LookupError, ValueError) as error:
            raise not_valid(f"this is no {node.tag.removeprefix(_TAG)}", node.start_mark.line + 1) from error

    yaml_constructors = {
        **{tag: yaml.SafeLoader.yaml_constructors[tag] for tag in (None, _TAG + "null", _TAG + "str", _TAG + "seq")},
        **dict.fromkeys((_TAG + "timestamp", _TAG + "value", _TAG + "binary"), yaml.SafeLoader.construct_scalar),
        **dict.fromkeys((_TAG + "int", _TAG + "float", _TAG + "bool"), _number_or_flag),
        _TAG + "map": _mapping,
    }
