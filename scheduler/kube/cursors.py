"""Cursors over JSON and YAML, which give only what JSON can hold.

Each steps through a mapping or a sequence and reads one whole value at a time, so memory follows the largest object
and not the file.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import yaml
from yaml.composer import Composer

from scheduler.model.limits import MAX_NESTING
from topology.errors import InputError

_CHUNK = 1 << 18
_LARGEST_OBJECT = 32 << 20
"""In characters. Without a limit, an error early in a large file would have all the rest read in search of its end."""
_VISIBLE = re.compile(r"\S")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_RUN = re.compile(r'(\{\s*"\w+").*\}(?=\s*,\s*\1)', re.DOTALL)
"""Objects, up to the last that opens like the first. It is a guess, and a wrong one is not a valid array's content."""
Shortcut = Callable[[str], list[Any] | None]
"""Decodes a JSON array straight to what its caller wants, which is several times quicker. None declines."""

_TAG = "tag:yaml.org,2002:"
_MAX_ALIASED_NODES = 1_000_000
_LONGEST_NUMBER = 100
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _refuse_repeats(key for key, _ in pairs)
    return dict(pairs)


class JsonCursor:
    closed = True
    """Whether the last document marks its own end."""

    def __init__(self, stream: IO[str], *, distinct_keys: bool = False) -> None:
        self._stream = stream
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats if distinct_keys else None)
        self._text, self._at, self._lines_before = "", 0, 0
        self._declined = False
        """The shortcut is not tried again until more is read."""

    def documents(self) -> Iterator[None]:
        while self._peek():
            yield

    def at_mapping(self) -> bool:
        return self._peek() == "{"

    def at_sequence(self) -> bool:
        return self._peek() == "["

    def entries(self) -> Iterator[None]:
        return self._members("[", "]")

    def keys(self) -> Iterator[str]:
        for _ in self._members("{", "}"):
            key = str(self.value())
            self._expect(":")
            yield key

    def value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > _LARGEST_OBJECT:
                    limit = f"(or an object is over the limit of {_LARGEST_OBJECT >> 20} MiB)"
                    raise not_valid(f"{error.msg} {limit}", self._line(error.pos)) from error
                if not self._read_more():
                    raise not_valid(error.msg.removesuffix(" at"), self._line(error.pos)) from error
            except InputError:
                raise
            except ValueError as error:
                raise not_valid("a number is too long in the object", self._line(self._at)) from error
            else:
                # A number may go on in the next chunk, even after its "." or "e-".
                if end + 2 < len(self._text) or not self._read_more():
                    break
        if _SURROGATE.search(self._text, self._at, end):
            try:
                json.dumps(value, ensure_ascii=False).encode()
            except UnicodeError as error:
                raise not_valid("half a surrogate pair is in the object", self._line(self._at)) from error
        self._at = end
        return value

    def values_by(self, decode: Shortcut) -> list[Any]:
        """What `decode` makes of the next few entries of a sequence, or else the next one's plain value."""
        self._peek()
        if not self._declined:
            if len(self._text) - self._at < _CHUNK:
                self._read_more()
            if (run := _RUN.match(self._text, self._at)) and (values := decode(f"[{run[0]}]")):
                self._at = run.end()
                return values
            self._declined = True
        return [self.value()]

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise not_valid(f"Expecting {mark!r}", self._line(self._at))
        self._at += 1

    def _peek(self) -> str:
        """Moves to the next character that is not white space. Empty at the end."""
        while not (visible := _VISIBLE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = visible.start()
        return visible[0]

    def _read_more(self) -> bool:
        more = self._stream.read(max(_CHUNK, len(self._text) - self._at)).replace("\xa0", " ")
        if more:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at, self._declined = self._text[self._at :] + more, 0, False
        return bool(more)

    def _line(self, at: int) -> int:
        return self._lines_before + self._text.count("\n", 0, at) + 1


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
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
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
        """Empty keys are as if absent, and a label typed without quotes is the text that was typed."""
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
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
