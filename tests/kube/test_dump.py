import json
import re
from contextlib import suppress

import pytest
import yaml

from scheduler.kube import dump, samples
from scheduler.kube.dump import Dump, snapshot_chunks, to_model
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from tests.builders import budget, claim_template, device_slice, gang, merged, node, nodes, pod, template, thing
from topology.errors import InputError

OBJECTS = [*nodes("a1 b1"), pod("p", on="a1"), *gang("g", 2)]
LISTED = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}


def load(tmp_path, *contents, warnings=None):
    paths = [tmp_path / f"dump-{index}" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    warn = pytest.fail if warnings is None else warnings.append
    return list(to_model(Dump(paths).objects(warn), Settings(), warn))


def raw_list(kind):
    items = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}
        for item in OBJECTS
        if item["kind"] == kind
    ]
    return {"kind": f"{kind}List", "apiVersion": "v1", "items": items}


SAVED = {
    "YAML": [yaml.safe_dump(LISTED)],
    "several YAML documents": ["# my cluster\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n"],
    "CRLF": [yaml.safe_dump(LISTED).replace("\n", "\r\n")],
    "a byte-order mark": [json.dumps(LISTED, indent=4).encode("utf-8-sig")],
    "PowerShell's UTF-16": [json.dumps(LISTED, indent=4).encode("utf-16")],
    "YAML in UTF-16": [yaml.safe_dump(LISTED).encode("utf-16")],
    "one object to a line": ["".join(json.dumps(item) + "\n" for item in OBJECTS)],
    "a List typed with its kind first": [yaml.safe_dump({"kind": "List", "items": OBJECTS}, sort_keys=False)],
    "a bare array": [json.dumps(OBJECTS)],
    "two lists in one file": [
        json.dumps({"kind": "List", "items": OBJECTS[:2]}) + json.dumps({"kind": "List", "items": OBJECTS[2:]})
    ],
    "the API server's own lists": [json.dumps(raw_list("Node")), json.dumps(raw_list("Pod"))],
    "those lists in YAML": [yaml.safe_dump(raw_list("Node")), yaml.safe_dump(raw_list("Pod"))],
    "in a chat's code fence": [f"```yaml\n{yaml.safe_dump(LISTED)}```"],
    "JSON in a code fence": [f"```json\r\n{json.dumps(LISTED, indent=2)}\r\n```\r\n"],
    "with a web page's no-break spaces": [yaml.safe_dump(LISTED).replace(" ", "\xa0")],
    "JSON with no-break spaces": [json.dumps(LISTED, indent="\xa0")],
    "numbers without quotes": [yaml.safe_dump(LISTED).replace("'", "")],
}


@pytest.mark.parametrize("contents", SAVED.values(), ids=SAVED)
def test_a_dump_as_people_save_it(tmp_path, contents):
    clean = load(tmp_path, json.dumps(LISTED))
    assert (load(tmp_path, *contents), len(clean)) == (clean, 5)


WRONG = {
    "kubectl get nodes,pods -A -o json": "NAME   STATUS   ROLES\na1     Ready    <none>\n",
    "found no nodes": "",
    "cut off": json.dumps(LISTED)[:-40],
    "not text": b"\x1f\x8b\x08\xff\xfe\xfd",
    "nested too deeply": '{"a":' * 100_000,
    "nests deeper than 200": "a: " + "[" * 300 + "]" * 300,
    "aliases repeat": "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    "this is no bool on line 2": "kind: Node\nspec: {unschedulable: !!bool maybe}",
    "found a tab or a stray @, % or ` on line 2": "metadata:\n\tname: a1\n",
    "this is no int": "a: !!int ''",
    "constructor for the tag": "a: !!set {b}",
    "its aliases repeat without": "a: &a " + "x" * 100_000 + "\nb: [" + "*a, " * 1000 + "]",
    "not valid JSON": '{"kind": "Node", "metadata": {"name": "\\ud800"}}',
    "not valid JSON.*expected ',' or '}' \\(byte 24\\)": '{"items": [\n{},\n{"a": 1 "b": 2}]}',
    "put a line with --- between": yaml.safe_dump(LISTED) * 2,
    "snapshot of format 2": json.dumps(LISTED | {"metadata": {"annotations": {"berth.dev/snapshot-format": "2"}}}),
}


@pytest.mark.parametrize(("message", "content"), WRONG.items(), ids=WRONG)
def test_the_wrong_file_gets_a_message(tmp_path, message, content):
    with pytest.raises(InputError, match=message):
        load(tmp_path, content, warnings=[])


SMALL = [
    {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "resourceVersion": "7"}, "spec": spec}
    for kind, name, spec in (("Node", "a1", {}), ("Pod", "p", {"nodeName": "a1"}), ("Pod", "q", {"nodeName": "a1"}))
]
AS_KUBECTL = {"apiVersion": "v1", "items": SMALL, "kind": "List", "metadata": {"resourceVersion": ""}}


def cuts(tmp_path, content):
    """What is read, and the warnings, for every start of the content that is not refused."""
    for length in range(len(content)):
        warnings = []
        with suppress(InputError):
            yield load(tmp_path, json.dumps(SMALL[:2]), content[:length], warnings=warnings)[2:], warnings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("write", [yaml.safe_dump, json.dumps])
def test_a_list_cut_at_any_byte_is_refused_unless_every_item_is_there(tmp_path, write, encoding):
    content = (write(AS_KUBECTL) + "\n").encode(encoding)
    whole = load(tmp_path, content)
    assert {objects == whole for objects, _ in cuts(tmp_path, content)} == {True}


@pytest.mark.parametrize(
    "content",
    [
        yaml.safe_dump_all(SMALL),
        yaml.safe_dump(SMALL),
        yaml.safe_dump({"kind": "List", "items": SMALL}, sort_keys=False),
    ],
    ids=["documents", "an array", "a List with its kind first"],
)
def test_yaml_with_no_mark_at_its_end_is_never_cut_in_silence(tmp_path, content):
    silent = [objects for objects, warnings in cuts(tmp_path, content) if not warnings]
    assert [objects for objects in silent if len(objects) > 1] == []  # The first object shows where it is from.
    assert len(load(tmp_path, content + "...\n")) == 3


def test_a_dump_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dump, "MAX_DUMP_BYTES", 100)
    with pytest.raises(InputError, match="over the limit"):
        load(tmp_path, json.dumps(LISTED))


def test_one_malformed_object_does_not_stop_the_rest(tmp_path):
    warnings = []
    broken = [pod("greedy", requests={"cpu": "lots"}), merged(node("odd"), {"spec": {"taints": 7}}), "text"]
    assert len(load(tmp_path, json.dumps([broken[0], *OBJECTS, *broken[1:]]), warnings=warnings)) == len(OBJECTS)
    assert sorted(warning.split(":")[0] for warning in warnings) == [
        "skipped Node odd",
        "skipped Pod default/greedy",
        "skipped an entry that has no `kind`, so is not a Kubernetes object",
    ]


def test_nodes_without_pods_get_a_warning(tmp_path):
    warnings = []
    assert len(load(tmp_path, json.dumps(node("a1")), warnings=warnings)) == 1
    assert "every node looks empty" in warnings[0]


def test_a_snapshot_keeps_all_that_berth_reads_and_no_secrets(tmp_path):
    secret = {"env": [{"name": "KEY", "value": "hunter2"}], "command": ["run", "hunter2"], "image": "hunter2"}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    leaky = pod("leaky", notes=applied, containers=[secret], volumes=[{"name": "v", "ephemeral": {"x": "hunter2"}}])
    job = thing(
        "batch/v1",
        "Job",
        "j",
        {"parallelism": 2, "template": template(notes=applied, containers=[secret])},
        annotations=applied,
    )
    objects = [
        *samples.demo(),
        leaky,
        job,
        budget("b", {"a": "b"}, 1),
        device_slice("a1", 2),
        claim_template("t", 1, selectors=[{"cel": {}}]),
    ]
    saved = b"".join(snapshot_chunks(Dump(generate=lambda: objects).objects(pytest.fail), 1.8e9))
    assert b"hunter2" not in saved
    assert b"image" not in saved
    whole = load(tmp_path, json.dumps(objects))
    assert (
        load(tmp_path, saved)
        == load(tmp_path, re.sub(r'"image": "[^"]*"', '"image": ""', json.dumps(objects)))
        != whole
    )


def test_other_kinds_are_ignored_by_name(tmp_path):
    warnings, others = [], [thing("v1", "Pods", "misspelt", {}), thing("kueue.x-k8s.io/v1beta2", "Workload", "w", {})]
    assert len(load(tmp_path, json.dumps([*OBJECTS, *others]), warnings=warnings)) == len(OBJECTS)
    assert warnings == ["ignored objects of kinds that Berth does not read: Pods, Workload"]


@pytest.mark.parametrize("indent", [None, 4])
def test_pods_of_any_size_and_script_are_read_alike_from_json_and_from_yaml(tmp_path, indent):
    notes = [{"berth.dev/user": "é😀" * size} for size in (0, 50, 2000, 40_000)]
    pods = [pod(f"p{index}", notes=notes[index % 4], futureField=1, on="a1" * (index > 9)) for index in range(24)]
    listed = {"items": [*pods, node("a1")], "kind": "List"}
    assert load(tmp_path, json.dumps(listed, indent=indent, ensure_ascii=False)) == load(
        tmp_path, yaml.safe_dump(listed)
    )


def test_a_copied_dump_is_as_old_as_its_nodes_say(tmp_path):
    beating = node(
        "a1", status={"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-03-01T00:00:00Z"}]}
    )
    (file := tmp_path / "dump.json").write_text(json.dumps([beating, pod("p")]))
    copied = Dump([file])
    assert len(list(copied.objects(pytest.fail))) == 2
    assert timestamp(copied.taken) == "2026-03-01T00:05:00Z"
