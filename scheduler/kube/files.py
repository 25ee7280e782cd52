"""Reads JSON and YAML as people save them. Lists are streamed, so memory follows what is kept, not the file."""

import io
import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

import yaml

from scheduler.kube.cursors import JsonCursor, Shortcut, YamlCursor, not_valid
from scheduler.model.limits import MAX_QUERY_BYTES
from topology.errors import InputError

_HEAD = 4096
_JSON_START = re.compile(r'[\[\s]*\{\s*"')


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


class Documents:
    """Each top-level value of a file. The items of a List come by themselves first, and the List then without them."""

    def __init__(self, stream: IO[bytes], shortcut: Shortcut | None = None, *, distinct_keys: bool = False) -> None:
        """`shortcut` is offered the items of a List in JSON. Without `distinct_keys`, the last of a key counts."""
        self._stream, self._shortcut, self._distinct_keys = stream, shortcut, distinct_keys
        self.open_ended = False
        """Known once all is read: nothing marks the end, so the file would also be valid if it had been cut."""

    def __iter__(self) -> Iterator[Any]:
        head = self._stream.read(_HEAD)
        self._stream.seek(0)
        encoding = json.detect_encoding(head)
        text = io.TextIOWrapper(self._stream, encoding, newline="\n")
        try:
            cursor = JsonCursor if _JSON_START.match(head.decode(encoding, "ignore")) else YamlCursor
            yield from self._read(cursor(text, distinct_keys=self._distinct_keys))
        except UnicodeError as error:
            raise InputError("this is not text in UTF-8 or UTF-16, or is cut off") from error
        except RecursionError as error:
            raise InputError("it is nested too deeply") from error
        except yaml.MarkedYAMLError as error:
            problem = str(error.problem).replace("character that cannot start any token", "a tab or a stray @, % or `")
            raise not_valid(problem, error.problem_mark.line + 1 if error.problem_mark else 1) from error
        except yaml.YAMLError as error:
            raise InputError("this is not text: it has control characters") from error
        finally:
            if not self._stream.closed:
                text.detach()  # The stream is the caller's.

    def _read(self, cursor: JsonCursor | YamlCursor) -> Iterator[Any]:
        last: dict[str, Any] = {}
        for _ in cursor.documents():
            if cursor.at_mapping():
                last = yield from _mapping(cursor, self._shortcut)
                yield {key: value for key, value in last.items() if value is not None}
            elif cursor.at_sequence():
                last = {}
                yield from (cursor.value() for _ in cursor.entries())
            elif (value := cursor.value()) is not None:
                last = {}
                yield value
        self.open_ended = not cursor.closed
        if self.open_ended and "items" in last:
            # kubectl sorts keys, so a List's kind comes after its items and marks the end.
            if not str(last.get("kind")).endswith("List"):
                raise InputError("it is cut off: its `items` are not followed by `kind: List`")
            self.open_ended = list(last).index("kind") < list(last).index("items")


def text_documents(text: str, *, distinct_keys: bool = False) -> list[Any]:
    return list(Documents(io.BytesIO(text.encode(errors="surrogatepass")), distinct_keys=distinct_keys))


def _mapping(cursor: JsonCursor | YamlCursor, shortcut: Shortcut | None) -> Generator[Any, None, dict[str, Any]]:
    """Yields its items, and returns the rest."""
    document: dict[str, Any] = {}
    kindless = []
    for key in cursor.keys():  # noqa: SIM118
        if key in document:
            raise InputError(f"the key {key[:80]!r} appears twice; put a line with --- between documents")
        if key != "items" or not cursor.at_sequence():
            document[key] = cursor.value()
            continue
        document[key] = None
        for _ in cursor.entries():
            for item in cursor.values_by(shortcut) if shortcut and isinstance(cursor, JsonCursor) else [cursor.value()]:
                if isinstance(item, dict) and "kind" not in item and "kind" not in document:
                    kindless.append(item)
                else:
                    yield _as_item_of(document, item)
    yield from (_as_item_of(document, item) for item in kindless)
    return document


def _as_item_of(listed: dict[str, Any], item: Any) -> Any:
    """The API server leaves the kind off the items of a NodeList or a PodList."""
    if isinstance(item, dict) and "kind" not in item and (kind := str(listed.get("kind") or "").removesuffix("List")):
        item["kind"], item["apiVersion"] = kind, listed.get("apiVersion") or ""
    return item
