"""hold, release and top, by a user with few rights, on the real Job controller."""

import json
import time

from tests.builders import nodes, pod, thing
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually, run

RBAC = "rbac.authorization.k8s.io"


def researcher(plane, *own_jobs):
    """Who may list the namespace's pods and Jobs, and change only the Jobs named."""
    rules = [
        {"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": ["list"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["patch"], "resourceNames": list(own_jobs)},
    ]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "researcher"},
        "subjects": [{"kind": "ServiceAccount", "name": "researcher", "namespace": "default"}],
    }
    for version, kind, parts in (
        ("v1", "ServiceAccount", {}),
        (f"{RBAC}/v1", "Role", {"rules": rules}),
        (f"{RBAC}/v1", "RoleBinding", binding),
    ):
        document = thing(version, kind, "researcher", {}) | parts
        del document["spec"]
        plane.create(document)
    return plane.write_kubeconfig("researcher", plane.kubectl("create", "token", "researcher").stdout.strip())


def test_a_researcher_steers_their_own_jobs_and_no_others(cluster, replica):
    def line():
        asked = "--server", replica.berth.url, "--token-file", "-", "--json"
        jobs = json.loads(run(BERTH, "queue", *asked, input=replica.release.token).stdout)["jobs"]
        return [job["name"] for job in jobs if job["position"]]

    def steer(*words):
        result = run(BERTH, *words, "--kubeconfig", kubeconfig, check=False)
        return result.returncode, result.stdout + result.stderr

    kubeconfig = researcher(cluster, "first", "second")
    cluster.with_nodes(nodes("a1 a2"))
    cluster.create(pod("busy", on="a1"))
    for name in ("other", "first", "second"):
        cluster.create(job(name, 2))
        eventually(lambda name=name: name in line())
        time.sleep(1)  # Kubernetes keeps creation times in whole seconds.
    status, said = steer("hold", "other")
    assert (status, "cannot hold default/other" in said, said.count("\n")) == (2, True, 1), said
    assert "Still ahead, as you may not change them: other." in steer("top", "second")[1]
    eventually(lambda: line() == ["other", "second", "first"])
    assert steer("hold", "default/second") == (0, "default/second is held.\n")
    eventually(lambda: line() == ["other", "first"])
    assert steer("release", "second") == (0, "default/second is released.\n")
    eventually(lambda: line() == ["other", "second", "first"])
    run(BERTH, "hold", "other", "--kubeconfig", cluster.kubeconfig)
    eventually(lambda: line() == ["second", "first"])
    cluster.delete("busy")
    cluster.bound("second", 2)
