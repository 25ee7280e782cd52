"""A caller with rights in one namespace. Whatever it must not learn has the word "secret" in it."""

import json
from contextlib import closing
from dataclasses import replace
from typing import Literal, get_args, get_origin

import pytest
from pydantic import BaseModel

from scheduler.api.queries import respond
from scheduler.history.reader import Reader
from scheduler.model.gpu_use import GpuUse, PodUse
from scheduler.queries import models
from scheduler.queries.catalogue import QUERIES
from scheduler.queries.cutting import Cut, rules_of, types_in
from scheduler.queries.parts import Part
from scheduler.queries.sight import EVERYTHING, Forbidden, Sight
from scheduler.queries.wording import in_full
from tests.builders import budget, gang, merged, node, pod, template, thing
from tests.history.tape import Tape
from tests.world import still
from topology.errors import InputError

RED = Sight(frozenset({"red"}), nodes=False)
THEIRS = {"namespace": "secret-team"}
MOVABLE = {"notes": {"berth.dev/movable": "true"}, "owner": "ReplicaSet/secret-set"}


def job(namespace, **spec):
    made = thing("batch/v1", "Job", "j", {"parallelism": 1, "template": template(1, **spec)}, namespace=namespace)
    return {"manifest": json.dumps(made)}


def avoiding(**term):
    term |= {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    with closing(Tape(tmp_path_factory.mktemp("past") / "history.db")) as tape:
        tape.run("secret-past", "a1", 1, **THEIRS)
        tape.save()
    world = still(
        node("a1"),
        [node(f"secret-node-{number}", leaf=leaf) for number, leaf in enumerate("AABBB")],
        pod("mine", 6, on="a1", namespace="red"),
        pod("secret-beside", 1, on="a1", labels={"app": "x"}, **THEIRS),
        gang("secret-wide", 2, on=["secret-node-0", "secret-node-2"], **THEIRS),
        pod("secret-small", 1, on="secret-node-3", **MOVABLE, **THEIRS),
        merged(budget("secret-budget", {"app": "x"}, 0), {"metadata": THEIRS}),
        gang("secret-first", 4, priority=5, **THEIRS),
        gang("waits", 3, namespace="red"),
        gang("secret-last", 5, priority=-5, **THEIRS),
    )
    idle = {one.uid: PodUse(0, 0, world.now, world.now + 7200) for one in world.pods()}
    world.engine.gpu_use_read(GpuUse(world.now, world.now, idle))
    warnings = ("skipped Job secret-team/secret-job: bad", "skipped Job red/own: bad", "secret-gone is forbidden")
    return replace(world.facts(), warnings=warnings, past=Reader(tape.database))


def ask(facts, method, sight=RED, **question):
    return respond(facts.seen_by(sight), method, QUERIES[method].question(**question))


QUESTIONS = [
    ("Place", {"pods": 2, "gpus_per_pod": 8}),
    ("Place", {"pods": 3, "gpus_per_pod": 8, "priority": 1000}),
    ("Place", {"pods": 4, "gpus_per_pod": 8, "add": 2, "like": "leaf=A"}),
    ("PlaceManifest", job("red")),
    ("Explain", {"namespace": "red", "name": "waits"}),
    ("Capacity", {}),
    ("Drain", {"domain": "leaf=A"}),
    ("Defrag", {}),
    ("Topology", {}),
    ("Gangs", {}),
    ("Queue", {}),
    ("Quota", {}),
    ("Usage", {"by": "namespace"}),
    ("Usage", {"by": "job,user"}),
    ("History", {}),
    ("Idle", {}),
]


def test_every_question_is_tried():
    assert {method for method, _ in QUESTIONS} == set(QUERIES)


@pytest.mark.parametrize(("method", "question"), QUESTIONS)
def test_no_answer_names_another_teams_job_or_a_node_of_theirs(facts, method, question):
    assert "secret" in ask(facts, method, EVERYTHING, **question).model_dump_json()
    answer = ask(facts, method, **question)
    assert "secret" not in answer.model_dump_json()
    assert method == "Gangs" or list(in_full(answer))


def filled(annotation, text):
    """A value with this text wherever there can be any."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is list:
        return [filled(inner[0], text)]
    if origin is dict:
        return {text: filled(inner[1], text)}
    if origin is Literal:
        return inner[0]
    if inner:
        return filled(inner[0], text)
    if issubclass(annotation, BaseModel):
        fields = annotation.model_fields.items()
        return annotation.model_construct(**{name: filled(field.annotation, text) for name, field in fields})
    return text if annotation is str else annotation(1)


def parts_of(model):
    yield model
    for field in model.model_fields.values():
        for inner in types_in(field.annotation):
            if issubclass(inner, BaseModel):
                yield from parts_of(inner)


MODELS = {part.__name__: part for query in QUERIES.values() for part in parts_of(query.answer)}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_field_that_holds_text_is_cut_or_declared_public(facts, model):
    cut = Cut(facts.seen_by(RED))
    for name, rule in rules_of(model).items():
        if rule not in (Cut.public, Cut.parts):
            value = rule(cut, filled(model.model_fields[name].annotation, "secret-team/secret-job"))
            rows = value if isinstance(value, list) else [value]
            shown = [
                {field: one for field, one in row if rules_of(type(row)).get(field) not in (Cut.public, None)}
                if isinstance(row, BaseModel)
                else row
                for row in rows
            ]
            assert "secret" not in repr(shown), name


@pytest.mark.parametrize("annotation", [str, list[str], dict[str, int], str | None, list[models.QueuedJob]])
def test_an_answer_with_a_new_field_that_has_no_rule_is_not_given(facts, annotation):
    class Loan(Part):
        borrower: annotation

    class Quota(models.QuotaAnswer):
        loans: list[Loan]

    with pytest.raises(LookupError, match=r"Loan\.borrower could carry a name"):
        Cut(facts.seen_by(RED)).answer(filled(Quota, "x"))


def test_other_teams_jobs_are_counts_and_positions_are_the_clusters(facts):
    answer = ask(facts, "Queue")
    assert [(job.name, job.position) for job in answer.jobs] == [("waits", 2), ("mine", None)]
    assert answer.jobs[0].blocked_by == ["2 workloads of other teams"]
    assert [tuple(dict(one).values()) for one in answer.others] == [("waiting", 2, 72, 1), ("running", 3, 18, 0)]
    assert [job.name for job in ask(facts, "Queue", limit=1).jobs] == ["waits"]
    assert answer.warnings == [
        "skipped Job red/own: bad",
        "Berth has 2 warnings for those who may list pods in every namespace",
    ]


def test_place_says_the_same_but_for_the_names(facts):
    whole, cut = (ask(facts, "Place", sight, pods=4, gpus_per_pod=4) for sight in (EVERYTHING, RED))
    assert (cut.fits, cut.spans) == (True, whole.spans)
    pairs = {(real.node, shown.node) for real, shown in zip(whole.assignments, cut.assignments, strict=True)}
    assert len(pairs) == len({shown for _, shown in pairs}) == whole.spans["node"]
    assert ask(facts, "Place", replace(RED, nodes=True), pods=4, gpus_per_pod=4).assignments == whole.assignments
    whole, cut = (ask(facts, "Place", sight, pods=4, gpus_per_pod=8, priority=9) for sight in (EVERYTHING, RED))
    (loss,) = cut.remedies[0].losses
    assert (loss.name, loss.gpus) == ("another team's workload", whole.remedies[0].losses[0].gpus)


def test_the_map_has_the_nodes_of_ones_own_pods_and_counts_the_rest(facts):
    answer = ask(facts, "Topology")
    assert [(use.owner, use.gpus) for one in answer.nodes for use in one.uses] == [
        ("red/mine", 6),
        ("(other teams)", 1),
    ]
    assert dict(answer.other_nodes) == {"nodes": 5, "gpus": 40, "free": 23}


@pytest.mark.parametrize(
    ("method", "question"),
    [
        ("Explain", lambda namespace: {"namespace": namespace, "name": "secret-wide"}),
        ("Defrag", lambda namespace: {"namespace": namespace, "name": "secret-first"}),
        *((method, lambda namespace: {"namespace": namespace}) for method in ("Queue", "Quota", "Usage")),
        ("PlaceManifest", job),
        ("PlaceManifest", lambda namespace: job("red", affinity=avoiding(namespaces=[namespace]))),
    ],
)
def test_a_hidden_namespace_is_refused_like_one_that_does_not_exist(facts, method, question):
    for namespace in ("secret-team", "absent"):
        with pytest.raises(Forbidden, match=f"^you may not list pods in the namespace '{namespace}'$"):
            ask(facts, method, **question(namespace))


def test_a_manifest_cannot_search_other_namespaces_by_label_and_is_at_home_in_the_callers(facts):
    with pytest.raises(Forbidden, match="namespaceSelector"):
        ask(facts, "PlaceManifest", **job("red", affinity=avoiding(namespaceSelector={})))
    assert ask(facts, "PlaceManifest", **job("", affinity=avoiding())).fits


def test_an_error_is_cut_too(facts):
    with pytest.raises(InputError, match="there are a1, hidden-1, hidden-2"):
        ask(facts, "Drain", domain="node=absent")
