import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from scheduler.model.request import Request, Role
from scheduler.placement import hardware, planner
from scheduler.placement.planner import plan
from tests.api.test_queries import rpc
from tests.builders import gang, node, nodes, pod
from tests.placement import oracle
from tests.placement.test_planner import ONE, clusters, view_of
from tests.tools import BERTH, Berth, run
from tests.world import World, chosen, still

A10, ARCH = "NVIDIA-A10", "kubernetes.io/arch"
KINDS = {
    "GPU models: NVIDIA-A10 (2), NVIDIA-H100-80GB-HBM3 (4)": ({}, {"product": A10}),
    "CPU architectures: amd64 (4), arm64 (2)": ({"labels": {ARCH: "amd64"}}, {"labels": {ARCH: "arm64"}}),
}


@given(clusters(), st.data())
def test_the_plan_is_the_closest_on_any_one_model_and_mixed_only_for_want_of_room(machines, data):
    machines = [machine._replace(nvlink=None) for machine in machines]
    model = {machine.name: data.draw(st.sampled_from(["H", "H", "A", "A", "L", ""])) for machine in machines}
    pods, required = data.draw(st.integers(1, 5)), data.draw(st.sampled_from([None, *oracle.domains(machines)]))
    view = view_of(machines)
    view = view.with_changed(replace(one, product=model[one.name]) for one in view.fleet.nodes if one)
    placement = plan(view, Request((Role(ONE, tuple(range(pods))),), required or ""))

    def on(kind):
        return [machine if model[machine.name] in (kind, "") else machine._replace(slots=0) for machine in machines]

    alike = [cost for kind in "HAL" if (cost := oracle.best_cost(on(kind), pods, required))]
    best = min(alike, default=oracle.best_cost(machines, pods, required))
    assert (placement.nodes is not None, placement.exact) == (best is not None, True)
    if best:
        used, spans_and_penalty = set(placement.nodes.values()), len(oracle.domains(machines)) + 1
        assert (len({model[name] for name in used} - {""}) <= 1) == bool(alike)
        assert oracle.cost(machines, used)[:spans_and_penalty] == best[:spans_and_penalty]


@pytest.mark.parametrize(("usual", "odd"), KINDS.values(), ids=KINDS)
def test_one_kind_of_hardware_comes_before_closeness(usual, odd):
    answer = still(nodes("a1 a2 b1", **usual), node("a3", **odd)).place(6, 4)
    assert (set(chosen(answer)), answer.warnings, answer.exact) == ({"a1", "a2", "b1"}, [], True)


def test_without_room_on_one_architecture_a_gang_waits_and_says_why():
    usual, odd = next(kinds for shares, kinds in KINDS.items() if "architectures" in shares)
    world = World(nodes("a1 a2 a4", **usual), node("a3", **odd), pod("busy", on="a4"), gang("g", 6, 4))
    assert (world.where("g"), world.place(6, 4).fits) == ([], False)
    assert "needs its pods on one CPU architecture (kubernetes.io/arch)" in world.said("g-0")
    world.finish("busy")
    assert set(world.where("g")) == {"a1", "a2", "a4"}


def test_victims_are_chosen_on_one_architecture():
    usual, odd = next(kinds for shares, kinds in KINDS.items() if "architectures" in shares)
    world = World(nodes("a1 a2", **usual), node("a3", **odd), pod("busy", on="a2"), gang("g", 2, priority=9))
    world.wait(3)
    world.delete("busy")
    assert (world.removed, world.where("g")) == (["busy"], ["a1", "a2"])


def test_without_room_on_one_gpu_model_the_answer_and_the_pods_say_so():
    shares, (usual, odd) = next(one for one in KINDS.items() if "models" in one[0])
    warning = f"one role is on different {shares}; add a nodeSelector to wait for one"
    world = World(nodes("a1 a2", **usual), node("a3", **odd))
    assert world.place(6, 4).warnings == [warning]
    world.add(gang("g", 6, 4))
    world.wait(5)
    assert {pod.reported[1] for pod in world.pods()} == {f"gang g is placed; {warning}"}
    assert world.explain("g").warnings == [warning]


def test_one_architecture_comes_before_one_model():
    arm, amd = {ARCH: "arm64"}, {ARCH: "amd64"}
    world = still(node("a1", labels=arm), node("a2", labels=amd), node("b1", labels=amd, product=A10))
    assert chosen(world.place(2, 8)) == ["a2", "b1"]


def test_roles_may_differ_from_each_other_and_one_leaves_the_other_its_model():
    world = still(nodes("a1 b1"), nodes("a2 a3 a4", product=A10))
    roles = [{"pods": 3, "gpus_per_pod": 8}, {"pods": 4, "gpus_per_pod": 4}]
    answer = world.place(roles=roles)
    assert (chosen(answer), answer.warnings) == (["a2", "a3", "a4", "a1", "a1", "b1", "b1"], [])


def test_a_master_that_asks_for_more_memory_shares_its_workers_model():
    world = still(nodes("a1 a2 b1"), node("a3", product=A10))
    roles = [{"pods": 1, "gpus_per_pod": 8, "resources": {"memory": "9Gi"}}, {"pods": 2, "gpus_per_pod": 8}]
    assert set(chosen(world.place(roles=roles))) == {"a1", "a2", "b1"}


def test_pods_without_gpus_do_not_mind_the_model():
    answer = still(nodes("a1 b1"), node("a2", product=A10)).place(2, 0, resources={"cpu": "150"})
    assert (chosen(answer), answer.warnings) == (["a1", "a2"], [])


def test_a_replacement_goes_to_the_model_that_the_others_run_on():
    members = gang("g", 3)
    world = World(nodes("a1 a2 a3"), members)
    world.add(node("a4", product=A10), node("b1"))
    world.delete("g-2", "a3")
    world.add(gang("g", 3)[2])
    assert world.where("g") == ["a1", "a2", "b1"]


def test_a_search_that_is_cut_short_is_not_exact(monkeypatch):
    monkeypatch.setattr(hardware, "_MOST_PLANS", 1)
    answer = still(nodes("a1 b1"), node("a2", product=A10)).place(2, 8)
    assert (answer.fits, answer.exact, len(answer.warnings)) == (True, False, 1)


def test_a_plan_that_is_on_one_kind_anyway_is_made_once(monkeypatch):
    calls, closest = [], planner._closest
    world = still(nodes("a1 a2"), nodes("b1 b2 b3", product=A10))
    monkeypatch.setattr(planner, "_closest", lambda *arguments: calls.append(1) or closest(*arguments))
    assert (chosen(world.place(2, 8)), len(calls)) == (["a1", "a2"], 1)


def test_the_warning_reaches_the_command_line_http_and_grpc(tmp_path):
    dump, question = tmp_path / "dump.json", {"pods": 2, "gpus_per_pod": 8}
    dump.write_text(json.dumps([node("a1"), node("a2", product=A10), pod("small", 0, on="a1")]))
    with Berth(tmp_path, "--snapshot", dump) as berth:
        (warning,) = berth.ready().http.post("/v1/placements", json=question).json()["warnings"]
        assert rpc(berth.grpc_port, "Place", question).warnings == [warning]
    assert warning.startswith("one role is on different GPU models: NVIDIA-A10 (1)")
    assert warning in " ".join(run(BERTH, "place", "--snapshot", dump, "--pods", "2", "--gpus", "8").stderr.split())
