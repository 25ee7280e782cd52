"""Finds the queues in a cluster or in dumps, and says whose they are."""

import io
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from scheduler.importing import kai, kueue, volcano
from scheduler.importing.draft import Document, Documents, Draft, Wanted
from scheduler.kube import files
from scheduler.kube.client import Api, ApiError
from scheduler.kube.watch import documents_at
from scheduler.model.limits import MAX_DUMP_BYTES
from topology.errors import InputError


class Importer(NamedTuple):
    wanted: Sequence[Wanted]
    """Its queues come first."""
    read: Callable[[Documents], Draft]


IMPORTERS = {
    "kueue": Importer(kueue.WANTED, kueue.read),
    "volcano": Importer(volcano.WANTED, volcano.read),
    "kai": Importer(kai.WANTED, kai.read),
}
_ALL = [wanted for importer in IMPORTERS.values() for wanted in importer.wanted]


def _document(wanted: Wanted, found: Any) -> Document:
    try:
        document = msgspec.convert({key: value for key, value in found.items() if value}, Document, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"a {wanted.kind} cannot be read: {error}") from error
    if not document.metadata.name:
        raise InputError(f"a {wanted.kind} has no metadata.name")
    return document


async def in_cluster(api: Api, importers: Sequence[Importer]) -> Documents:
    found: dict[Wanted, list[Document]] = {wanted: [] for wanted in _ALL}
    for importer in importers:
        for wanted in importer.wanted:
            found[wanted] = await _listed(api, wanted)
            if not found[importer.wanted[0]]:
                break
    return found


async def _listed(api: Api, wanted: Wanted) -> list[Document]:
    for version in wanted.versions:
        prefix = f"/apis/{wanted.group}" if wanted.group else "/api"
        try:
            return [_document(wanted, one) for one in await documents_at(api, f"{prefix}/{version}/{wanted.plural}")]
        except ApiError as error:
            if error.status != 404:
                raise InputError(f"cannot list {wanted.plural}: {error}") from error
    return []


def in_dumps(paths: Sequence[Path]) -> Documents:
    """An object that is there twice counts once."""
    by_kind = {(wanted.group, wanted.kind.lower()): wanted for wanted in _ALL}
    found: dict[Wanted, dict[tuple[str, str], Document]] = {wanted: {} for wanted in _ALL}
    for one in (one for path in paths for one in _documents_in(path) if isinstance(one, dict)):
        group, kind = str(one.get("apiVersion", "")).rpartition("/")[0], str(one.get("kind", "")).lower()
        if wanted := by_kind.get((group, kind)):
            document = _document(wanted, one)
            found[wanted][document.metadata.namespace, document.metadata.name] = document
    return {wanted: list(documents.values()) for wanted, documents in found.items()}


def _documents_in(path: Path) -> Iterator[Any]:
    try:
        with io.BytesIO(sys.stdin.buffer.read(MAX_DUMP_BYTES)) if str(path) == "-" else path.open("rb") as stream:
            entries = files.Documents(stream if stream.seekable() else io.BytesIO(stream.read(MAX_DUMP_BYTES)))
            yield from (entry.decoded for entry in entries)
    except (OSError, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def importer_for(documents: Documents, asked: str | None) -> tuple[str, Importer]:
    present = [name for name, importer in IMPORTERS.items() if documents[importer.wanted[0]] and asked in (None, name)]
    if not present:
        raise InputError(
            f"found no queues of {asked or 'Kueue, Volcano or KAI'}; a dump needs `kubectl get queues -o yaml`, "
            f"or for Kueue `kubectl get {','.join(wanted.plural for wanted in kueue.WANTED)} -A -o yaml`"
        )
    if len(present) > 1:
        raise InputError(f"there are queues of {' and '.join(present)}; choose with --from")
    return present[0], IMPORTERS[present[0]]
