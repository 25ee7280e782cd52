"""Answers each question of the catalogue, for the CLI, Python, HTTP and gRPC alike."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from scheduler.kube.dump import read_manifest
from scheduler.queries import models
from scheduler.queries.accounts import quota, usage
from scheduler.queries.capacity import capacity
from scheduler.queries.defrag import defrag
from scheduler.queries.drain import drain
from scheduler.queries.explain import explain
from scheduler.queries.facts import Facts
from scheduler.queries.line import list_gangs, list_jobs
from scheduler.queries.manifests import place_manifest
from scheduler.queries.overview import topology
from scheduler.queries.placements import place


def _manifest(facts: Facts, query: models.ManifestQuery) -> models.PlacementAnswer:
    return place_manifest(facts, read_manifest(query.manifest, facts.snapshot.settings))


_ANSWERS: dict[str, Callable[[Facts, Any], models.Answer]] = {
    "Place": place,
    "PlaceManifest": _manifest,
    "Explain": explain,
    "Capacity": capacity,
    "Drain": drain,
    "Defrag": defrag,
    "Topology": topology,
    "Gangs": list_gangs,
    "Queue": list_jobs,
    "Quota": quota,
    "Usage": usage,
}


def respond(facts: Facts, name: str, question: BaseModel) -> models.Answer:
    return _ANSWERS[name](facts.having_bought(question) if isinstance(question, models.WhatIf) else facts, question)
