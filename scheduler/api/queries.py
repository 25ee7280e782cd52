"""The questions by name, for the CLI, HTTP and gRPC alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from scheduler.kube.dump import read_manifest
from scheduler.queries import models
from scheduler.queries.capacity import capacity
from scheduler.queries.drain import drain
from scheduler.queries.explain import explain, list_gangs
from scheduler.queries.facts import Facts
from scheduler.queries.manifests import place_manifest
from scheduler.queries.overview import topology
from scheduler.queries.placements import place


def _manifest(facts: Facts, query: models.ManifestQuery) -> models.PlacementAnswer:
    return place_manifest(facts, read_manifest(query.manifest, facts.snapshot.settings))


class Query(NamedTuple):
    question: type[BaseModel]
    answer: Callable[[Facts, Any], models.Answer]


QUERIES = {
    "Place": Query(models.PlacementQuery, place),
    "PlaceManifest": Query(models.ManifestQuery, _manifest),
    "Explain": Query(models.ExplainQuery, explain),
    "Capacity": Query(models.CapacityQuery, capacity),
    "Drain": Query(models.DrainQuery, drain),
    "Topology": Query(models.NoQuery, topology),
    "Gangs": Query(models.NoQuery, list_gangs),
}
"""By gRPC method name."""
