"""Reads the objects in a file of JSON or YAML, in UTF-8 or UTF-16, one at a time."""

import io
import json
import mmap
import re
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import yaml

from scheduler.kube.yaml_stream import YamlCursor, not_valid
from scheduler.model.limits import MAX_QUERY_BYTES
from topology.errors import InputError

_HEAD = 4096
_JSON_START = re.compile(r'[\[ \t\r\n]*\{[ \t\r\n]*"')
"""Anything else is read as YAML, of which JSON is a part."""
_ITEMS_AT_ONCE = 1000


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


class Entry(NamedTuple):
    """An object, or whatever else stood where one should."""

    value: Any
    """From JSON, each of its fields is still a Raw."""
    kind: str = ""
    api_version: str = ""

    @classmethod
    def of(cls, value: Any) -> "Entry":
        stated = value if isinstance(value, dict) else {}
        kind, api_version = (_plain(stated.get(key)) for key in ("kind", "apiVersion"))
        return cls(value, kind if isinstance(kind, str) else "", str(api_version or ""))

    def in_list(self, listed: "Entry") -> "Entry":
        """The API server leaves the kind off the items of a NodeList or a PodList."""
        return self if self.kind else Entry(self.value, listed.kind.removesuffix("List"), listed.api_version)

    @property
    def json(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self.value))

    @property
    def decoded(self) -> Any:
        if not isinstance(self.value, dict):
            return self.value
        named = {"kind": self.kind, "apiVersion": self.api_version} if self.kind and "kind" not in self.value else {}
        with _refusing_bad_text():
            return {key: _plain(value) for key, value in self.value.items()} | named


def _plain(value: Any) -> Any:
    return msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value


_Item = dict[str, msgspec.Raw] | list[Any] | str | int | float | bool | None


class _List(msgspec.Struct, rename="camel"):
    kind: Any = None
    api_version: Any = None
    metadata: Any = None
    items: list[_Item] | None = None


_AS_LISTS, _AS_OBJECTS = msgspec.json.Decoder(_List | list[_Item]), msgspec.json.Decoder(_Item)


@contextmanager
def _refusing_bad_text() -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError("this is not text in UTF-8 or UTF-16, or is cut off") from error
    except RecursionError as error:
        raise InputError("it is nested too deeply") from error
    except msgspec.DecodeError as error:
        raise InputError(f"it is not valid JSON, or is cut off: {error}") from error
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem).replace("character that cannot start any token", "a tab or a stray @, % or `")
        raise not_valid(problem, error.problem_mark.line + 1 if error.problem_mark else 1) from error
    except yaml.YAMLError as error:
        raise InputError("this is not text: it has control characters") from error


class Documents:
    """Each top-level value of a file. The items of a List come by themselves, and then the List without them."""

    def __init__(
        self, stream: IO[bytes], on_progress: Callable[[int], None] = lambda _: None, *, distinct_keys: bool = False
    ) -> None:
        """`on_progress` is given the bytes read so far. Without `distinct_keys`, the last of a key counts."""
        self._stream, self._on_progress, self._distinct_keys = stream, on_progress, distinct_keys
        self.open_ended = False
        """Known once all is read: nothing marks the end, so the file would also be valid if it had been cut."""

    def __iter__(self) -> Iterator[Entry]:
        head = self._stream.read(_HEAD)
        self._stream.seek(0)
        text = io.TextIOWrapper(self._stream, json.detect_encoding(head), newline="\n")
        try:
            with _refusing_bad_text():
                is_json = _JSON_START.match(head.decode(text.encoding, "ignore")) and not self._distinct_keys
                yield from self._read_json(_in_utf8(text)) if is_json else self._read_yaml(text)
        finally:
            if not self._stream.closed:
                text.detach()  # The stream is the caller's.

    def _read_json(self, data: bytes | mmap.mmap) -> Iterator[Entry]:
        """msgspec finds where each field of each object ends, and leaves it in the file until it is asked for."""
        tops = _AS_LISTS.decode_lines(data)
        has_lone_objects = any(isinstance(top, _List) and top.items is None for top in tops)
        objects = _AS_OBJECTS.decode_lines(data) if has_lone_objects else []
        for index, top in enumerate(tops):
            if isinstance(top, list):
                yield from self._json_items(data, top)
            elif top.items is None:
                yield Entry.of(objects[index])
            else:
                stated = {"kind": top.kind, "apiVersion": top.api_version, "metadata": top.metadata}
                listed = Entry.of({key: value for key, value in stated.items() if value is not None})
                yield from (item.in_list(listed) for item in self._json_items(data, top.items))
                yield listed

    def _json_items(self, data: bytes | mmap.mmap, items: list[_Item]) -> Iterator[Entry]:
        """Each is let go once it has been read, and so are the file's pages."""
        for index, item in enumerate(items):
            if not index % _ITEMS_AT_ONCE:
                self._on_progress(len(data) * index // len(items))
                if isinstance(data, mmap.mmap):
                    data.madvise(mmap.MADV_DONTNEED)
            items[index] = None
            yield Entry.of(item)

    def _read_yaml(self, text: IO[str]) -> Iterator[Entry]:
        cursor, last = YamlCursor(text, distinct_keys=self._distinct_keys), dict[str, Any]()
        for _ in cursor.documents():
            if cursor.at_mapping():
                last = yield from self._mapping(cursor)
                yield Entry.of({key: value for key, value in last.items() if value is not None})
            elif cursor.at_sequence():
                last = {}
                yield from self._items(cursor)
            elif (value := cursor.value()) is not None:
                last = {}
                yield Entry(value)
        self.open_ended = not cursor.closed
        if self.open_ended and "items" in last:
            # kubectl sorts keys, so a List's kind comes after its items and marks the end.
            if not str(last.get("kind")).endswith("List"):
                raise InputError("it is cut off: its `items` are not followed by `kind: List`")
            self.open_ended = list(last).index("kind") < list(last).index("items")

    def _items(self, cursor: YamlCursor) -> Iterator[Entry]:
        for _ in cursor.entries():
            self._on_progress(self._stream.tell())
            yield Entry.of(cursor.value())

    def _mapping(self, cursor: YamlCursor) -> Generator[Entry, None, dict[str, Any]]:
        """Yields its items, and returns the rest."""
        document, kindless = dict[str, Any](), []
        for key in cursor.keys():  # noqa: SIM118
            if key in document:
                raise InputError(f"the key {key[:80]!r} appears twice; put a line with --- between documents")
            if key != "items" or not cursor.at_sequence():
                document[key] = cursor.value()
                continue
            document[key] = None
            for item in self._items(cursor):
                if item.kind or "kind" in document:
                    yield item.in_list(Entry.of(document))
                else:
                    kindless.append(item)
        yield from (item.in_list(Entry.of(document)) for item in kindless)
        return document


def _in_utf8(text: io.TextIOWrapper) -> bytes | mmap.mmap:
    """A file is mapped, and not read into memory."""
    if isinstance(text.buffer, io.BytesIO):
        return text.read().encode()
    if text.encoding == "utf-8":
        return mmap.mmap(text.fileno(), 0, access=mmap.ACCESS_READ)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as copy:
        shutil.copyfileobj(text, copy)
        copy.flush()
        return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)


def text_documents(text: str, *, distinct_keys: bool = False) -> list[Any]:
    stream = io.BytesIO(text.encode(errors="surrogatepass"))
    return [entry.decoded for entry in Documents(stream, distinct_keys=distinct_keys)]
