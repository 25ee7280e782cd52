"""Answers each question of the catalogue, for the CLI, Python, HTTP and gRPC alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel

from scheduler.api.confining import confined
from scheduler.kube.dump import read_manifest
from scheduler.queries import models
from scheduler.queries.accounts import quota
from scheduler.queries.capacity import capacity
from scheduler.queries.cutting import Cut
from scheduler.queries.defrag import defrag
from scheduler.queries.drain import drain
from scheduler.queries.explain import explain
from scheduler.queries.facts import Facts
from scheduler.queries.history import history
from scheduler.queries.idle import idle
from scheduler.queries.line import list_gangs, list_jobs
from scheduler.queries.manifests import place_manifest
from scheduler.queries.overview import topology
from scheduler.queries.placements import place
from scheduler.queries.sight import EVERYTHING
from scheduler.queries.usage import usage
from topology.errors import InputError


def _manifest(facts: Facts, query: models.ManifestQuery) -> models.PlacementAnswer:
    sight = facts.sight
    values = read_manifest(query.manifest, facts.snapshot.settings, partial(confined, sight))
    if sight.home != "default" and len(sight.namespaces or ()) > 1:
        facts = replace(facts, notices=(*facts.notices, f"what names no namespace is taken to be in {sight.home}"))
    return place_manifest(facts, values)


def _usage(facts: Facts, query: models.UsageQuery) -> models.UsageAnswer:
    snapshot = facts.snapshot
    found = usage(facts.archive, snapshot.past_use.days, snapshot.settings.usage.days, query)
    provenance = facts.provenance(warnings=found.warnings, of_queues=facts.past is None)
    return found.model_copy(update={**provenance, "age_seconds": found.age_seconds or provenance["age_seconds"]})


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
    "Usage": _usage,
    "Idle": idle,
    "History": lambda facts, query: history(facts.archive, query),
}


def respond(facts: Facts, name: str, question: BaseModel) -> models.Answer:
    """Every answer, and every refusal, is cut here to what the caller may list."""
    if (namespace := _namespace_in(question)) is not None:
        facts.sight.require(namespace)
    try:
        facts = facts.having_bought(question) if isinstance(question, models.WhatIf) else facts
        answer = _ANSWERS[name](facts, question)
    except InputError as error:
        if facts.sight == EVERYTHING:
            raise
        raise type(error)(Cut(facts).text(str(error))) from None
    return answer if facts.sight == EVERYTHING else Cut(facts).answer(answer)


def _namespace_in(question: BaseModel) -> str | None:
    if isinstance(question, models.DefragQuery):
        return (question.namespace or "default") if question.name else None
    return getattr(question, "namespace", "") or None
