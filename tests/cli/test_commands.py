import json
import os

import pytest
import yaml

from tests.api.test_queries import timeless
from tests.builders import node, pod
from tests.tools import BERTH, ROOT, Berth, eventually, run
from tests.topology.matrices import PAIRS

EXAMPLES = ROOT / "deploy/examples"


SAID = {
    "place --demo --pods 16 --gpus 8": (0, "Fits, and no placement is closer."),
    "place --demo --pods 8 --gpus 8 --required leaf": (1, "- uncordon c8"),
    "place --demo --pods 2 --gpus 2 -l nvidia.com/gpu.product=NVIDIA-L40S --resource cpu=4": (0, "infer"),
    "place --demo --pods 0 --gpus 8": (2, "pods: Input should be greater than or equal to 1"),
    "place --demo --pods 2": (2, "give either --pods and --gpus"),
    "place --demo --pods 2 --gpus 8 --required rack": (2, "unknown level 'rack'"),
    "place --snapshot absent.json --pods 2 --gpus 8": (2, "cannot read absent.json"),
    "place --kubeconfig absent --pods 2 --gpus 8": (2, "give --kubeconfig, --snapshot FILE or --demo"),
    "explain --demo dev/sweep": (0, "3 of 4 members present"),
    "explain --demo research/vision": (0, "Best now possible: 1 spine, 1 leaf"),
    "capacity --demo": (0, "Room for 29 pods of 8 GPUs."),
    "drain --demo a1": (0, "would break 1 gang and idle 72 GPUs elsewhere. Nothing was drained."),
    "defrag --demo": (0, "Nothing moves without --apply."),
    "defrag --demo --apply": (2, "--apply needs a live cluster"),
    "drain --demo z9": (2, "there is no node z9"),
    "topology --demo": (0, "Label scheme: topograph (88 nodes)"),
    "queue --demo --state Waiting": (0, "1  research/finetune  waiting"),
    "queue --demo --state asleep": (2, "state: Input should be"),
    "queue --demo --queue absent": (2, "absent"),
    "quota --demo": (0, "193 GPUs"),
    "usage --demo --since yesteryear": (2, "yesteryear"),
    "usage --demo --by colour": (2, "'day', 'queue', 'namespace', 'model', 'job' or 'user'"),
    "place --demo --pods 40 --gpus 8": (1, "Does not fit"),
    "place --demo --pods 40 --gpus 8 --add 2 --like leaf=leaf-a": (0, "Fits"),
    "capacity --demo --add 2 --like leaf=leaf-a": (0, "Room for 45 pods of 8 GPUs."),
    "capacity --demo --add 2": (2, "give add and like together"),
    "capacity --demo --add 2 --like leaf=absent": (2, "absent"),
    "capacity --demo --server http://127.0.0.1:1": (2, "give only one of --server"),
    "doctor --demo": (0, "544 GPUs on 88 nodes"),
    "serve --demo --host 0.0.0.0": (2, "need a bearer token"),
}


@pytest.mark.parametrize("command", SAID)
def test_exit_status_and_message(berth, command):
    status, output = berth(*command.split())
    assert (status, SAID[command][1] in output) == (SAID[command][0], True), output


PODS = {"jobset": 16, "mpijob": 5, "prefill-decode": 8, "raycluster": 5, "rayjob": 5}


@pytest.mark.parametrize("manifest", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_is_placed(berth, manifest):
    status, output = berth("place", "--demo", "-f", manifest, "--json")
    answer = json.loads(output)
    assert (status, len(answer["assignments"]), answer["spans"]["leaf"]) == (0, PODS.get(manifest.stem, 4), 1)
    assert not any("not a gang" in warning for warning in answer["warnings"])


def test_a_job_that_did_not_ask_is_answered_with_a_warning(berth, tmp_path):
    (tmp_path / "job.yaml").write_text(
        (EXAMPLES / "statefulset.yaml").read_text().replace(", berth.dev/gang: shards", "")
    )
    status, output = berth("place", "--demo", "-f", "job.yaml")
    assert (status, "would start one by one" in output) == (0, True)


def test_a_snapshot_from_standard_input_replays_the_decision():
    saved = run(BERTH, "snapshot", "--demo").stdout
    question = ["place", "--pods", "12", "--gpus", "8", "--json"]
    replayed, first = run(BERTH, *question, "--snapshot", "-", input=saved), run(BERTH, *question, "--demo")
    assert json.loads(replayed.stdout)["assignments"] == json.loads(first.stdout)["assignments"]


def test_names_stay_text_in_the_terminal(berth, tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps([node("[bold]x[/]\x1b[2J", leaf="[red]"), pod("p")]))
    _, output = berth("topology", "--snapshot", "dump.json")
    assert ("[bold]x[/]\\x1b[2J" in output, "leaf [red]" in output, "\x1b" in output) == (True, True, False)


def test_inspect(berth, tmp_path):
    (tmp_path / "matrix").write_text(PAIRS, encoding="utf-8-sig")
    found = json.loads(berth("inspect", "matrix", "--json")[1])
    assert (found["gpus"], found["nvlink_domains"], found["numa"], found["nearest_nic"]) == (
        4,
        [[0, 1], [2, 3]],
        [0, 0, 1, 1],
        ["PIX", "NODE", "SYS", "SYS"],
    )
    assert "mlx5_4 (PIX)" in berth("inspect", "matrix")[1]


BAD_SETTINGS = {
    "preemtion: off": "unknown field 'preemtion'; the valid ones are version, scheduler_names, direct_",
    "queues: {red: {limt: 8}}": "queues.red: unknown field 'limt'; the valid ones are parent, guaranteed, limit",
    "queues: {red: {limit: 8, guaranteed: 9}}": "above the limit",
    "topology: {levels: {rack: x}}": "unknown level 'rack'",
    "version: 3": "version: Input should be 2",
    "queues:\n  red: {limit: 8}\n  red: {weight: 2}": "the key 'red' appears twice",
    '{"queues": {"red": {"limit": 8}, "red": {"weight": 2}}}': "the key 'red' appears twice",
    "- a list": "one YAML mapping",
    "topology: {matrices: [{file: absent, node_selector: {}}]}": "cannot read absent",
}


@pytest.mark.parametrize("text", BAD_SETTINGS)
def test_bad_settings_are_refused_by_name(berth, tmp_path, text):
    (tmp_path / "settings.yaml").write_text(text)
    status, output = berth("capacity", "--demo", "--config", "settings.yaml")
    assert (status, BAD_SETTINGS[text] in output) == (2, True), output


def test_variables_override_the_file_and_a_misspelt_one_is_refused(berth, tmp_path, monkeypatch):
    (tmp_path / "settings.yaml").write_text("version: 1\npreemption: off\ntiming: {reservation: 100, bind_retry: 10}")
    monkeypatch.setenv("BERTH_TIMING__RESERVATION", "50")
    monkeypatch.setenv("BERTH_PORT", "tcp://10.0.0.1:8080")
    assert (
        yaml.safe_load(berth("scheduler-config", "--config", "settings.yaml")[1])["extenders"][0]["httpTimeout"]
        == "100s"
    )
    monkeypatch.setenv("BERTH_PREEMTION", "off")
    assert berth("scheduler-config") == (2, "berth: unknown setting BERTH_PREEMTION; did you mean BERTH_PREEMPTION?\n")


def test_the_doctor_passes_berths_own_configuration_and_mends_another(berth, tmp_path):
    berth("scheduler-config", "-o", "good.yaml")
    assert "ok      scheduler configuration" in berth("doctor", "--demo", "--scheduler-config", "good.yaml")[1]
    (tmp_path / "bad.yaml").write_text((tmp_path / "good.yaml").read_text().replace("300s", "1m30s"))
    status, output = berth("doctor", "--demo", "--scheduler-config", "bad.yaml")
    assert (status, "httpTimeout is 90s" in output, "-> set httpTimeout: 300s" in output) == (1, True, True)


@pytest.mark.parametrize(("timeout", "said"), [("4.5m", "as it should"), ("300", "'300', which is not a duration")])
def test_the_doctor_reads_a_timeout_as_go_does(berth, tmp_path, timeout, said):
    (tmp_path / "config.yaml").write_text(berth("scheduler-config")[1].replace("300s", timeout))
    assert said in berth("doctor", "--demo", "--scheduler-config", "config.yaml")[1]


def test_help_imports_nothing_heavy():
    imported = run(BERTH, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert [
        name for name in ("typer", "numba", "numpy", "fastapi", "kubernetes", "pydantic") if f" {name}\n" in imported
    ] == ["typer"]


def test_simulate_reports_as_a_table_json_and_a_plot(berth, tmp_path):
    arguments = ["simulate", EXAMPLES / "trace.csv", "--nodes", "8", "--policy", "all"]
    assert "re-implementation" in berth(*arguments, "--plot", "plot.png")[1]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert [outcome["jobs"] for outcome in json.loads(berth(*arguments, "--json")[1])["outcomes"]] == [8] * 8


def test_a_full_cluster_whose_dump_is_cut_off_is_not_said_to_have_room(berth, tmp_path):
    items = [*(node(f"a{n}") for n in range(4)), *(pod(f"p{n}", 8, on=f"a{n}") for n in range(4))]
    whole = yaml.safe_dump({"apiVersion": "v1", "items": items, "kind": "List"})
    statuses = []
    for text in (whole, whole[: whole.rindex("\n- ") + 1]):
        (tmp_path / "dump.yaml").write_text(text)
        statuses.append(berth("place", "--snapshot", "dump.yaml", "--pods", 1, "--gpus", 8)[0])
    assert statuses == [1, 2]


def test_a_running_berth_follows_its_settings_file_and_keeps_them_if_it_is_emptied(tmp_path):
    def asked():
        return berth.http.post("/v1/placements", json={"pods": 1, "gpus_per_pod": 8, "queue": "red"}).json()

    (file := tmp_path / "settings.yaml").write_text("queues: {red: {limit: 4}}")
    with Berth(tmp_path, "--demo", "--config", file) as berth:
        assert berth.ready() and asked()["cause"] == "over-quota"
        file.write_text("")
        eventually(lambda: any("is empty" in warning for warning in asked()["warnings"]))
        assert asked()["cause"] == "over-quota"
        file.write_text("queues: {red: {limit: 8}}\nmax_earmarks: 5")
        eventually(lambda: asked()["fits"])
        assert asked()["warnings"] == ["these settings have changed, and take effect at the next start: max_earmarks"]


def test_simulate_writes_each_job_in_the_traces_order_and_says_that_baselines_ignore_queues(berth, tmp_path):
    (tmp_path / "trace.csv").write_text("submit,duration,gpus\n50,10,8\n0,100,16\n60,5,999\n")
    (tmp_path / "queues.yaml").write_text("queues: {red: {limit: 8}}")
    arguments = [
        "simulate",
        "trace.csv",
        "--nodes",
        "2",
        "--policy",
        "easy",
        "--config",
        "queues.yaml",
        "--jobs-out",
        "jobs.csv",
        "--json",
    ]
    assert "the baselines (easy) ignore the queues" in json.loads(berth(*arguments)[1])["warnings"][0]
    rows = ["submit,start,end,gpus,restarts,leaves", "50,100,110,8,0,1", "0,0,100,16,0,1", "60,,,999,0,"]
    assert (tmp_path / "jobs.csv").read_text().splitlines() == rows


@pytest.mark.parametrize(
    "command",
    [
        "place --pods 16 --gpus 8",
        "place --pods 8 --gpus 8 --required leaf --priority 10",
        "place --pods 8 --gpus 2 --segments 8@spine,4@leaf",
        "explain research/finetune",
        "place --pods 2000 --gpus 8",
        "defrag",
        "drain a1 d2",
        "capacity",
        "queue",
    ],
)
def test_interpreted_kernels_give_the_compiled_ones_answers(demo, command):
    def answer(source):
        done = run(
            BERTH,
            *command.split(),
            source,
            "--json",
            check=False,
            env=os.environ | {"PYTHONWARNINGS": "error::RuntimeWarning"},
        )
        assert "Warning" not in done.stderr
        return timeless(done.stdout) | {"past": "each demo has its own"}

    assert answer("--demo") == answer(f"--server={demo.url}")
