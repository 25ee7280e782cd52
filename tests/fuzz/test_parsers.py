"""Whatever a parser is given, it ends in a sound result or an InputError. Any other exception would be a 500."""

import io
import json
import math
from contextlib import suppress

import pytest
import yaml
from google.protobuf.message_factory import GetMessageClass
from hypothesis import example, given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from scheduler.api.grpc_service import SERVICE
from scheduler.api.messages import to_message
from scheduler.api.queries import respond
from scheduler.cli.options import Source
from scheduler.cli.sources import local_of
from scheduler.kube.dump import Dump, snapshot_chunks
from scheduler.kube.files import Documents, to_text
from scheduler.kube.kinds import KINDS, LISTINGS
from scheduler.model.limits import MAX_AMOUNT
from scheduler.model.resources import parse_amount
from scheduler.queries.catalogue import QUERIES
from scheduler.runtime.config import load_settings
from scheduler.sim.trace import read_trace
from tests import hami
from tests.builders import flatten, gang, merged, nodes
from tests.fuzz.strategies import WORDS, damaged, drawn_from, mutated, scalars
from tests.tools import ROOT
from tests.topology.matrices import PAIRS
from tests.world import still
from topology.errors import InputError
from topology.smi import parse_matrix

STORED = ROOT / "tests/released/format-1"
CLUSTER = json.loads((STORED / "snapshot.json").read_text())["items"]
MANIFESTS = [path.read_text() for path in sorted((ROOT / "deploy/examples").glob("*.yaml"))]


def written(documents):
    return st.tuples(documents, st.booleans()).map(
        lambda pair: (json.dumps(pair[0]) if pair[1] else yaml.dump(pair[0])).encode()
    )


def of_kind(kind):
    named = {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": "g", "namespace": "default"}}
    return drawn_from(kind.struct).map(lambda document: merged(document, named))


any_object = st.sampled_from(KINDS).flatmap(of_kind)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@pytest.fixture(scope="module")
def facts():
    return still(nodes("a1 a2 a3 b1 b2")).facts()


def answer(facts, method, **question):
    """All the way to the bytes of both protocols."""
    found = respond(facts, method, QUERIES[method].question.model_construct(**question))
    assert json.loads(found.model_dump_json())["warnings"] == found.warnings
    assert to_message(found, GetMessageClass(SERVICE.methods_by_name[method].output_type)).SerializeToString()
    return found


def check_dump(file, content):
    file.write_bytes(content)
    try:
        facts = local_of(Source([file])).facts()
    except InputError:
        return
    for method in ("Topology", "Capacity", "Queue", "Quota", "Usage", "Defrag"):
        answer(facts, method)
    for listed in answer(facts, "Gangs").gangs:
        namespace, _, name = listed.name.partition("/")
        with suppress(InputError):
            answer(facts, "Explain", namespace=namespace, name=name)
    with suppress(InputError):
        answer(facts, "Drain", nodes=["a1", "d1"])
    objects = [raw for raw in Dump([file]).objects(str) if raw[0] is not LISTINGS]
    assert len(json.loads(b"".join(snapshot_chunks(objects, 1)))["items"]) >= len(objects)


@given(mutated(CLUSTER))
def test_a_dump_with_odd_values(file, documents):
    check_dump(file, json.dumps(documents).encode())


@given(st.lists(any_object, min_size=1, max_size=3))
def test_a_dump_with_any_objects(file, documents):
    check_dump(file, json.dumps(CLUSTER + documents).encode())


@given(damaged(json.dumps({"items": CLUSTER[5:8], "kind": "List"})) | damaged(yaml.dump_all(CLUSTER[5:8])))
def test_a_damaged_dump(file, content):
    check_dump(file, content)


def check_manifest(facts, content):
    with suppress(InputError):
        found = answer(facts, "PlaceManifest", manifest=to_text(content))
        assert found.assignments if found.fits else found.reason


@given(written(st.sampled_from([list(yaml.safe_load_all(text)) for text in MANIFESTS]).flatmap(mutated)))
def test_a_manifest_with_odd_values(facts, content):
    check_manifest(facts, content)


@given(written(st.lists(any_object, min_size=1, max_size=2)))
def test_a_manifest_of_any_objects(facts, content):
    check_manifest(facts, content)


@given(st.sampled_from(MANIFESTS).flatmap(damaged))
def test_a_damaged_manifest(facts, content):
    check_manifest(facts, content)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@given(st.lists(json_values, max_size=4), st.sampled_from([None, 2]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_json_lists_in_a_row_give_each_of_their_items(items, indent, encoding):
    data = (json.dumps({"kind": "List", "items": items}, indent=indent) * 2).encode(encoding)
    assert [entry.decoded for entry in Documents(io.BytesIO(data))] == [*items, {"kind": "List"}] * 2


@given(damaged(PAIRS))
def test_a_damaged_matrix(content):
    with suppress(InputError):
        layout = parse_matrix(to_text(content))
        assert (layout.link_matrix == layout.link_matrix.T).all()
        assert len(layout.numa) == len(layout.nearest_nics) == len(flatten(map(list, layout.nvlink_domains)))


cells = st.sampled_from([*WORDS, "1,000", "1 000,5", "1-02:03:04", "2026/13/01", "1e99"]).filter(str.isprintable)
rows = st.lists(st.lists(cells, min_size=2, max_size=5), max_size=3)


@given(
    damaged((ROOT / "deploy/examples/trace.csv").read_text())
    | st.builds(
        lambda rows: "\n".join(map(";".join, [["submit", "duration", "gpus", "priority"], *rows])).encode(), rows
    )
)
def test_a_trace(file, content):
    file.write_bytes(content)
    with suppress(InputError):
        jobs = read_trace(file).jobs
        assert [job.submit for job in jobs] == sorted(job.submit for job in jobs)
        assert all(math.isfinite(job.submit + job.duration) and min(job.duration, job.gpus) >= 0 for job in jobs)


@given(st.from_regex(r"\+?[0-9]{1,19}(\.[0-9]{1,6})?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,2})?", fullmatch=True))
def test_a_quantity_is_what_the_kubernetes_client_makes_of_it(quantity):
    assert parse_amount("cpu", quantity) == min(math.ceil(parse_quantity(quantity) * 1000), MAX_AMOUNT)


@given(scalars | st.text("0123456789.+-eEKMi m²٣", max_size=8))
def test_anything_as_a_quantity(quantity):
    with suppress(InputError):
        assert 0 <= parse_amount("memory", quantity) <= MAX_AMOUNT


SETTINGS = (STORED / "settings.yaml").read_text()


@example(b"queues: {llm: {weight: .inf}}")
@given(written(mutated(yaml.safe_load(SETTINGS))) | damaged(SETTINGS))
def test_settings(file, content):
    file.write_bytes(content)
    with suppress(InputError):
        settings = load_settings(file)
        assert json.loads(settings.model_dump_json())["version"] == 2
        assert all(0 < queue.weight < math.inf for queue in settings.queues.values())


REGISTERS = st.sampled_from([hami.register("a1", 2), "a1-0,10,80000,100,H100,0,true,0,hami-core:"])


@given(REGISTERS.flatmap(damaged), damaged("a1-0,NVIDIA,8000,25:;;"), st.text(max_size=30))
def test_hamis_annotations(file, register, allocated, wish):
    register, allocated = (text.decode(errors="replace") for text in (register, allocated))
    node = hami.shared_node("a1", 2, notes={hami.REGISTER: register, hami.LOCK: wish})
    running = hami.placed("theirs", "a1", [0], 10, notes={hami.ALLOCATED: allocated})
    notes = {"nvidia.com/use-gpuuuid": wish, "nvidia.com/nouse-gputype": wish}
    check_dump(file, json.dumps([node, running, *gang("g", 2, 1, requests=hami.part(10), notes=notes)]).encode())
