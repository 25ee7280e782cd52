"""Dumps and manifests: files of Kubernetes objects in, model values out; and the snapshot, which is a dump."""

import io
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from scheduler.kube.common import is_read, seconds
from scheduler.kube.files import Documents, Entry, text_documents
from scheduler.kube.first_snapshots import with_counts_restored
from scheduler.kube.kinds import LISTINGS, NODES, PODS, Kind, find_kind, listings
from scheduler.kube.unknown import examined, note_unknown_fields, with_unknown_fields
from scheduler.model import keys, wire
from scheduler.model.formats import SNAPSHOT_VERSION
from scheduler.model.limits import MAX_DUMP_BYTES
from scheduler.model.objects import ClusterObject
from scheduler.model.settings import Settings
from scheduler.model.text import listed, timestamp
from topology.errors import InputError

DUMP_COMMAND = "kubectl get nodes,pods -A -o json"
_FORMAT, _TAKEN = "berth.dev/snapshot-format", "berth.dev/snapshot-time"
_ONLY = "berth.dev/snapshot-of"
_BATCH = 200
_BETWEEN_HEARTBEATS = 300
"""A kubelet reports its node's status at least this often."""

Raw = tuple[Kind, wire.Object]
Warn = Callable[[str], None]
Watch = Callable[[str, int], Callable[[int], None]]
"""Given a file's name and size, what shows how many of its bytes have been read."""


def to_wire(document: Any, warn: Warn) -> Raw | None:
    """None for a kind that Berth does not read, and, with a warning, for a malformed object."""
    entry = document if isinstance(document, Entry) else Entry.of(document)
    if not entry.kind:
        warn("skipped an entry that has no `kind`, so is not a Kubernetes object")
        return None
    kind = find_kind(entry.kind, entry.api_version)
    value = kind and decoded_item(kind, entry.json, warn)
    return (kind, value) if kind and value else None


def decoded_item(kind: Kind, raw: msgspec.Raw, warn: Warn) -> wire.Object | None:
    """From a file or from the API server. A number may be in quotes, as people type it."""
    try:
        value = msgspec.json.decode(raw, type=kind.struct, strict=False)
        if isinstance(value, wire.Examined):
            return examined(value, msgspec.json.decode(raw, type=dict[str, msgspec.Raw]))
        return with_unknown_fields(value, raw) if isinstance(value, wire.Pod) else value
    except Exception as error:  # One object must not stop Berth.
        warn(skipped(kind.name, meta_of(raw), error))
        return None


def meta_of(raw: msgspec.Raw) -> wire.Meta:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(raw, type=wire.Object).metadata
    return wire.Meta()


def skipped(kind: str, meta: wire.Meta, error: Exception) -> str:
    """With the namespace, which decides who is shown the warning."""
    name = meta.name[:253] or "without a name"
    return f"skipped {kind} {f'{meta.namespace[:63]}/{name}' if meta.namespace else name}: {error}"


def to_model(raws: Iterable[Raw], settings: Settings, warn: Warn) -> Iterator[ClusterObject]:
    """In batches, since a load is quicker when each stage runs for a while than when they alternate."""
    unread = iter(raws)
    while batch := list(islice(unread, _BATCH)):
        values = []
        for kind, value in batch:
            try:
                values.append(kind.decode(value, settings))
            except InputError as error:
                warn(skipped(kind.name, value.metadata, error))
            except Exception as error:  # One object must not stop Berth, now and again at each start.
                warn(skipped(kind.name, value.metadata, InputError(f"Berth failed to read it: {error!r}")))
        yield from values


def read_manifest(
    text: str, settings: Settings, admit: Callable[[Kind, wire.Object], wire.Object] = lambda _, value: value
) -> list[ClusterObject]:
    """Unlike in a dump, a malformed object is an error: it is what was asked about."""

    def refuse(problem: str) -> None:
        raise InputError(f"the manifest cannot be read: {problem.removeprefix('skipped ')}")

    raws = []
    for document in text_documents(text):
        if isinstance(document, dict):
            note_unknown_fields(document)
        if raw := to_wire(document, refuse):
            kind, value = raw[0], admit(*raw)
            raws.append((kind, replace(value, metadata=replace(value.metadata, name=value.metadata.name or "unnamed"))))
    return list(to_model(raws, settings, refuse))


@dataclass
class Dump:
    """One or more files, `-` being standard input; or documents made in memory."""

    files: Sequence[Path] = ()
    generate: Callable[[], Iterable[Any]] = tuple
    taken: float | None = None
    """When the oldest file was made. One that has been copied since is dated by its nodes' heartbeats."""
    _last_heartbeat: float = field(default=0, repr=False)
    _spools: dict[Path, IO[bytes]] = field(default_factory=dict, repr=False)

    def objects(self, warn: Warn, watch: Watch | None = None) -> Iterator[Raw]:
        self.spool()
        seen, unread = set[Kind](), set[str]()
        sources = [self._documents(file, warn, watch) for file in self.files]
        for entry in chain(map(Entry.of, self.generate()), *sources):
            if raw := to_wire(entry, warn):
                seen.add(raw[0])
                self._note_heartbeats(raw[1])
                yield raw[0], with_counts_restored(raw[1])
            elif entry.kind and not find_kind(entry.kind, entry.api_version):
                unread.add(entry.kind[:80])
        if self.taken and self._last_heartbeat:
            self.taken = min(self.taken, self._last_heartbeat + _BETWEEN_HEARTBEATS)
        if NODES not in seen:
            raise InputError(f"found no nodes in {', '.join(map(str, self.files))}; make a dump with `{DUMP_COMMAND}`")
        yield from listings(seen)
        if unread:
            warn(f"ignored objects of kinds that Berth does not read: {listed(unread, 10)}")
        if PODS not in seen:
            warn(f"the dump has no pods, so every node looks empty; include them with `{DUMP_COMMAND}`")

    def _note_heartbeats(self, value: wire.Object) -> None:
        for condition in value.status.conditions or () if isinstance(value, wire.Node) else ():
            with suppress(InputError):
                self._last_heartbeat = max(self._last_heartbeat, seconds(condition.last_heartbeat_time) or 0)

    def _documents(self, file: Path, warn: Warn, watch: Watch | None) -> Iterator[Entry]:
        try:
            with nullcontext(self._spools[file]) if file in self._spools else file.open("rb") as stream:
                size = stream.seek(0, io.SEEK_END)
                stream.seek(0)
                if size > MAX_DUMP_BYTES:
                    raise InputError(f"it is over the limit of {MAX_DUMP_BYTES >> 30} GiB")
                taken = file.stat().st_mtime if file.is_file() else None
                for entry in _whole(stream, watch(file.name, size) if watch else lambda _: None, file, warn):
                    if entry.kind.endswith("List"):
                        taken = _read_envelope(entry.decoded, warn) or taken
                    else:
                        yield entry
                self.taken = min(filter(None, (self.taken, taken)), default=None)
        except OSError as error:
            raise _unreadable(file, error) from error
        except InputError as error:
            raise InputError(f"{file}: {error}; a dump is made with `{DUMP_COMMAND}`") from error

    def spool(self) -> None:
        """Copies each pipe to a file, since it must be measured, and may be read again for a snapshot."""
        for file in self.files:
            try:
                if not (file in self._spools or file.is_file()):
                    with nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb") as source:
                        spool = self._spools[file] = tempfile.TemporaryFile()  # noqa: SIM115
                        weakref.finalize(self, spool.close)
                        while spool.tell() <= MAX_DUMP_BYTES and (chunk := source.read(1 << 20)):
                            spool.write(chunk)
                        spool.flush()
            except OSError as error:
                raise _unreadable(file, error) from error


def _unreadable(file: Path, error: OSError) -> InputError:
    return InputError(f"cannot read {file}: {error.strerror}")


def _whole(stream: IO[bytes], on_progress: Callable[[int], None], name: Path, warn: Warn) -> Iterator[Entry]:
    """The file's documents. Where its form cannot show that none is missing, and some may be, it warns."""
    documents, any_object, from_cluster = Documents(stream, on_progress), False, False
    for entry in documents:
        any_object = any_object or bool(entry.kind)
        meta = entry.value.get("metadata") if entry.kind and isinstance(entry.value, dict) else None
        from_cluster = from_cluster or (isinstance(meta, dict) and "resourceVersion" in meta)
        yield entry
    if not any_object:
        raise InputError("found no nodes, or any other Kubernetes object")
    if documents.open_ended:
        stream.seek(max(stream.tell() - 4, 0))
        if not stream.read().rstrip(b"\0").endswith(b"\n"):  # In UTF-16 a zero byte follows.
            warn(f"{name} may be cut off, since it ends inside a line; if it is whole, end it with a line break")
        elif from_cluster:
            warn(f"{name} may be cut off, since nothing marks its end; if it is whole, add `...` as its last line")


def _read_envelope(envelope: dict[str, Any], warn: Warn) -> float | None:
    """Returns when the snapshot was taken."""
    try:
        notes = msgspec.convert(envelope, wire.Object).metadata.annotations or {}
    except msgspec.ValidationError:
        return None
    if notes.get(_FORMAT, str(SNAPSHOT_VERSION)) != str(SNAPSHOT_VERSION):
        raise InputError(f"it is a snapshot of format {notes[_FORMAT]}, and this release reads {SNAPSHOT_VERSION}")
    if _ONLY in notes:
        warn(f"the snapshot has only the pods of {notes[_ONLY][:200]}, so nodes look emptier than they are")
    return seconds(notes.get(_TAKEN))


def snapshot_chunks(raws: Iterable[Raw], taken: float, only: Iterable[str] | None = None) -> Iterator[bytes]:
    """A List with one object to a line, each with only the fields that Berth reads. `only` are its namespaces."""
    notes = {_FORMAT: str(SNAPSHOT_VERSION), _TAKEN: timestamp(taken)}
    if only is not None:
        notes[_ONLY] = ",".join(sorted(only))
    yield (
        msgspec.json.encode({"apiVersion": "v1", "kind": "List", "metadata": {"annotations": notes}})[:-1]
        + b',"items":['
    )
    for count, (kind, value) in enumerate(_without_implied_listings(raws)):
        document = {"apiVersion": kind.api_version(), "kind": kind.name, **_pruned(msgspec.to_builtins(value))}
        yield (b",\n" if count else b"\n") + msgspec.json.encode(document)
    yield b"\n]}\n"


def _without_implied_listings(raws: Iterable[Raw]) -> Iterator[Raw]:
    """A dump with any object of a kind is taken to have them all, so only the kinds with none need saying."""
    present = set[str]()
    for kind, value in raws:
        if kind is not LISTINGS or value.metadata.name not in present:
            present.add(kind.name)
            yield kind, value


def _pruned(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_pruned(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("annotations"), dict):
        value["annotations"] = {key: text for key, text in value["annotations"].items() if is_read(key)}
    value.pop("images", None)  # What teams run is not for a snapshot, which gets passed around.
    for container in (*(value.get("containers") or ()), *(value.get("initContainers") or ())):
        container.pop("image", None)
    if "volumeMounts" in value and not any(value["volumeMounts"] or ()):
        del value["volumeMounts"]
    value.pop("lastHeartbeatTime", None)
    if "message" in value and value.get("type") not in (None, "PodScheduled", keys.PLACED):
        del value["message"]
    return {key: entry if key in ("labels", "annotations") else _pruned(entry) for key, entry in value.items()}
