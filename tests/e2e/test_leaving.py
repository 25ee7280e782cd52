"""Uninstalling, and what must outlast an upgrade or a sync."""

import base64
import json
import shlex

from scheduler.model import keys
from scheduler.model.autoscaling import KEEPING
from tests.builders import merged, node, pod, template, thing
from tests.e2e.control_plane import PODS
from tests.e2e.install import CHART, Release, berths_own
from tests.e2e.workloads import job
from tests.released.test_formats import STORED
from tests.tools import BERTH, Berth, eventually, program, run
from tests.workloads.operators import job_set, replicated

OWN = {"schedulerName": "going"}
OURS, THEIRS = KEEPING
SECRETS = "/api/v1/namespaces/berth/secrets"


def marked(name, scheduler):
    record = json.dumps({"v": 1, "scheduler": scheduler, "keys": [OURS]})
    return node(name, metadata={"annotations": KEEPING | {keys.PROTECTED: record}})


def marks(plane, name):
    return set(plane.api.get(f"/api/v1/nodes/{name}").json()["metadata"]["annotations"])


def replicas(kind, name, **spec):
    labels = {"app": name}
    return thing(
        "apps/v1", kind, name, {"selector": {"matchLabels": labels}, "template": template(labels=labels, **spec)}
    )


def test_uninstalling_resumes_jobs_clears_berths_marks_and_lists_what_is_left_with_cures_that_work(plane, tmp_path):
    release = Release(plane, tmp_path, "berth-going", settings={"scheduler_names": ["going"], "suspend_jobs": False})
    once = {"restartPolicy": "Never"}
    nightly = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("x", 1, schedulerName="going-direct")["spec"]}}
    plane.create(
        marked("a1", "going"),
        marked("a2", "another-berth"),
        [merged(job(name, 2, **OWN), {"spec": {"suspend": True}}) for name in ("train", "paused")],
        replicas("Deployment", "serve", schedulingGates=[{"name": keys.GANG}], restartPolicy="Always", **OWN),
        replicas("StatefulSet", "store", restartPolicy="Always", **OWN),
        replicas("Deployment", "web", restartPolicy="Always", schedulerName="default-scheduler"),
        thing("batch/v1", "CronJob", "nightly", nightly),
        pod("bare", **OWN, **once),
        pod("running", on="a1", **OWN),
    )
    plane.create_custom(json.loads(json.dumps(job_set(replicated("w", 1, 1))).replace('"berth"', '"going"')))
    train = "/apis/batch/v1/namespaces/default/jobs/train"
    record = json.loads((STORED / "suspension-record.json").read_text())
    record |= {"uid": plane.api.get(train).json()["metadata"]["uid"], "scheduler": "going"}
    plane.patch(train, {"spec": {"suspend": False}})
    suspending = {"metadata": {"annotations": {keys.SUSPENSION: json.dumps(record)}}, "spec": {"suspend": True}}
    plane.patch(f"{train}?fieldManager=berth", suspending)
    eventually(lambda: plane.pods("serve") and plane.pods("store"))

    tried = run(BERTH, "resume-all", "--leave", "--dry-run", "--scheduler=going", "--kubeconfig", plane.kubeconfig)
    assert tried.stdout.startswith(
        "Job default/train: would be released\nNode a1: marks against scale-down would be cleared\n"
    )
    assert (marks(plane, "a1"), plane.api.get(train).json()["spec"]["suspend"]) == (marks(plane, "a2"), True)

    def is_confined(token):
        attempt = plane.trying_as(token)
        for path in (train, f"{train}/status", "/api/v1/nodes/a1"):
            eventually(
                lambda path=path: "Berth may" in attempt("PATCH", path, {"metadata": {"annotations": {"a": ""}}})
            )
        assert "Berth may" in attempt("PATCH", "/api/v1/nodes/a1", {"metadata": {"annotations": {OURS: "false"}}})

    lines = release.uninstall(is_confined).splitlines()
    assert lines[:2] == ["Job default/train: released", "Node a1: marks against scale-down cleared"]
    assert (marks(plane, "a1"), marks(plane, "a2")) == ({THEIRS}, {OURS, THEIRS, keys.PROTECTED})
    assert [plane.api.get(path).json()["spec"]["suspend"] for path in (train, train[:-5] + "paused")] == [False, True]
    cures = dict(zip(lines[2::2], lines[3::2], strict=True))
    controllers = "CronJob nightly", "Deployment serve", "Job paused", "Job train", "JobSet j", "StatefulSet store"
    assert sorted(fact for fact in cures if fact.endswith("names Berth")) == [
        f"{one.replace(' ', ' default/')} names Berth" for one in controllers
    ]
    assert {"Pod default/bare waits for Berth", "StatefulSet default/store has 1 pod waiting for Berth"} <= set(cures)
    assert not any(name in line for line in lines for name in ("running", "web"))

    for cure in cures.values():
        if "kubectl" in cure:
            plane.kubectl(*shlex.split(cure.partition("kubectl")[2]))

    def freed(name):
        specs = (one["spec"] for one in plane.pods(name).values())
        return any(spec["schedulerName"] == "default-scheduler" and "schedulingGates" not in spec for spec in specs)

    eventually(lambda: freed("serve") and freed("store"))
    assert "going" not in plane.kubectl("get", "cronjob", "nightly", "-o", "jsonpath={.spec}").stdout
    kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings,clusterroles,serviceaccounts,jobs"
    left = plane.kubectl("get", kinds, "-n", "berth", "-o", "name").stdout.split()
    assert [name for name in left if "berth-going" in name] == ["job.batch/berth-going-resume"]
    assert plane.api.get(f"{PODS}/running").is_success


def test_the_marks_of_a_pool_that_was_removed_are_cleared(plane, tmp_path):
    release = Release(plane, tmp_path, "berth-poolless", directOnly=True, settings={"direct_scheduler_names": ["p"]})
    plane.create(marked("a1", "p"))
    with release.berth():
        eventually(lambda: marks(plane, "a1") == {THEIRS})


def test_as_argo_cd_renders_it_the_chart_is_stable_and_berth_makes_a_token_and_a_key_that_outlast_a_sync(
    plane, tmp_path
):
    def render():
        options = "--namespace=berth", "--kube-version=1.34", "--no-hooks", "--set=directOnly=true"
        return run(
            program("helm"), "template", "berth-synced", CHART, *options, "--set=settings.scheduler_names={s}"
        ).stdout

    def kept(name, key):
        return base64.b64decode(plane.api.get(f"{SECRETS}/{name}").json().get("data", {}).get(key, "")).decode()

    rendered = render()
    assert render() == rendered
    plane.api.post("/api/v1/namespaces", json={"metadata": {"name": "berth"}})
    plane.kubectl("apply", "-f", "-", input=rendered)
    by_kind = berths_own(rendered)
    mounted = tmp_path / "berth/token/token"
    mounted.parent.mkdir(parents=True)
    (settings := tmp_path / "berth/config/settings.yaml").parent.mkdir()
    settings.write_text(by_kind["ConfigMap"]["data"]["settings.yaml"].replace("/etc/", f"{tmp_path}/"))
    arguments = by_kind["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"][1:]
    arguments = [one.replace("/etc/", f"{tmp_path}/").replace("::", "127.0.0.1") for one in arguments]
    kubeconfig = plane.write_kubeconfig("synced", plane.token_of("berth-synced"))
    with Berth(tmp_path, *arguments, "--kubeconfig", kubeconfig) as berth:
        token = eventually(lambda: kept("berth-synced", "token"))
        mounted.write_text(token)  # As the kubelet would.
        assert berth.ready().http.get("/v1/capacity").status_code == 401
        assert berth.http.get("/v1/capacity", headers={"Authorization": f"Bearer {token}"}).is_success
        key = eventually(lambda: kept("berth-synced-record-key", "key"))
    assert (len(token), len(key), token in rendered, token == key) == (64, 64, False, False)
    for how in ([], ["--server-side", "--force-conflicts"]):
        plane.kubectl("apply", *how, "-f", "-", input=rendered)
    assert (kept("berth-synced", "token"), kept("berth-synced-record-key", "key")) == (token, key)
    plane.kubectl("delete", "-f", "-", input=rendered)
