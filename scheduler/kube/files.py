"""Reads JSON and YAML as people save them. Large lists are streamed, so memory follows what is kept, not the file."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import ijson
import yaml
from yaml.composer import Composer

from scheduler.model.limits import MAX_NESTING, MAX_QUERY_BYTES
from topology.errors import InputError

_HEAD = 4096
_STREAM_ABOVE = 16 << 20
_MAX_ALIASED_NODES = 1_000_000
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "node_selector")


def to_text(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"this is not text in UTF-8 or UTF-16 (byte {error.start:,})") from error


def read_text(file: Path) -> str:
    """For small files."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_QUERY_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    if len(data) > MAX_QUERY_BYTES:
        raise InputError(f"{file} is over the limit of 1 MiB")
    return to_text(data)


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer, which can stop after each item and count depth and aliases."""

    def __init__(self, stream: Any) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        Composer.__init__(self)
        self._depth = self._nodes = self._aliased = 0
        self._sizes: dict[str, int] = {}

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
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._sizes[event.anchor] = self._nodes - before
        return node

    def value(self) -> Any:
        return self.construct_document(self.compose_node(None, None))

    def lenient_mapping(self, node: yaml.MappingNode) -> dict[Any, Any]:
        """Empty keys are as if absent, and a label typed without quotes is the text that was typed."""
        for key, value in node.value:
            texts = [value] if key.value in ("status", "value") else value.value if key.value == "values" else []
            if key.value in _TEXT_MAPS and isinstance(value, yaml.MappingNode):
                texts = [entry for _, entry in value.value]
            for entry in texts:
                if isinstance(entry, yaml.ScalarNode) and (entry.value or entry is not value):
                    entry.tag = "tag:yaml.org,2002:str"
        return {key: value for key, value in self.construct_mapping(node, deep=True).items() if value is not None}


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.lenient_mapping)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)


def documents(stream: IO[bytes], size: int) -> Iterator[Any]:
    """Each top-level value. The items of a List may come by themselves first, and the List then without them."""
    head = stream.read(_HEAD)
    stream.seek(0)
    encoding = json.detect_encoding(head)
    # Only `read`: a parser that found `readinto` would go around the recoder.
    utf8 = SimpleNamespace(read=codecs.EncodedFile(stream, "utf-8", encoding).read)
    start = head.decode(encoding, "ignore").lstrip()
    try:
        if not re.match(r'[\[\s]*\{\s*"', start):
            yield from _yaml_documents(utf8)
        elif size <= _STREAM_ABOVE:
            yield from _json_documents(utf8.read().decode())
        else:
            envelope = re.match(r"(?s)\s*(\{.*?),\s*\"items\"\s*:", start)
            listed = json.loads(envelope[1] + "}") if envelope else {}
            for item in ijson.items(
                utf8, "item" if start[0] == "[" else "items.item", multiple_values=True, use_float=True
            ):
                yield _as_item_of(listed, item)
            yield {"kind": "List"} | listed
    except UnicodeError as error:
        raise InputError("this is not text in UTF-8 or UTF-16") from error
    except RecursionError as error:
        raise InputError("it is nested too deeply") from error
    except InputError:
        raise
    except (yaml.YAMLError, ijson.JSONError, ValueError) as error:
        raise InputError(f"it is not valid JSON or YAML, or is cut off: {_position(error)}") from error


def _position(error: Exception) -> str:
    """Without the text around it, which may be a secret."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"{error.problem} on line {error.problem_mark.line + 1}"
    return str(error).partition("\n")[0][:200]


def text_documents(text: str) -> list[Any]:
    data = text.encode(errors="replace")
    return list(documents(io.BytesIO(data), len(data)))


def _as_item_of(listed: dict[str, Any], item: Any) -> Any:
    """The API server leaves the kind off the items of a NodeList or a PodList."""
    if isinstance(item, dict) and "kind" not in item and (kind := str(listed.get("kind", "")).removesuffix("List")):
        item["kind"], item["apiVersion"] = kind, listed.get("apiVersion", "")
    return item


def _json_documents(text: str) -> Iterator[Any]:
    decoder, visible, at = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := visible.search(text, at):
        value, at = decoder.raw_decode(text, start.start())
        if isinstance(value, dict) and isinstance(value.get("items"), list):
            yield from (_as_item_of(value, item) for item in value.pop("items"))
        yield from value if isinstance(value, list) else [value]


def _yaml_documents(stream: Any) -> Iterator[Any]:
    loader = _Loader(stream)
    loader.get_event()
    while not loader.check_event(yaml.StreamEndEvent):
        loader.get_event()
        if loader.check_event(yaml.MappingStartEvent):
            yield from _yaml_mapping(loader)
        elif (value := loader.value()) is not None:
            yield from value if isinstance(value, list) else [value]
        loader.get_event()
        loader.anchors = {}


def _yaml_mapping(loader: _Loader) -> Iterator[Any]:
    document: dict[str, Any] = {}
    kindless = []
    loader.get_event()
    while not loader.check_event(yaml.MappingEndEvent):
        key = str(loader.value())
        if key == "items" and loader.check_event(yaml.SequenceStartEvent):
            loader.get_event()
            while not loader.check_event(yaml.SequenceEndEvent):
                item = loader.value()
                if isinstance(item, dict) and "kind" not in item:
                    kindless.append(item)
                else:
                    yield item
            loader.get_event()
        elif key in document:
            raise InputError(f"the key {key[:80]!r} appears twice; put a line with --- between documents")
        elif (value := loader.value()) is not None:
            document[key] = value
    loader.get_event()
    yield from (_as_item_of(document, item) for item in kindless)
    yield document
