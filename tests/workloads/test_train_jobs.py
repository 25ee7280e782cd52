import pytest

from scheduler.queries.manifests import place_manifest
from tests.builders import decode, node, nodes, template, thing
from tests.world import chosen, still
from topology.errors import InputError

API = "trainer.kubeflow.org/v1alpha1"
FLEET = [nodes("a1 a2 a3"), nodes("b1 b2 b3 b4", labels={"pool": "train"})]


def runtime(*jobs, kind="ClusterTrainingRuntime", namespace="", **policy):
    replicated = [{"name": name, "template": {"spec": {"template": pods}}, **more} for name, pods, more in jobs]
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": replicated}}}
    return thing(API, kind, "torch", spec, namespace=namespace)


def train_job(kind="ClusterTrainingRuntime", **trainer):
    spec = {"runtimeRef": {"name": "torch", "kind": kind}, "trainer": trainer}
    return decode(thing(API, "TrainJob", "tune", spec, namespace="team"))


def gpus(count):
    return {"limits": {"nvidia.com/gpu": count}}


IN_POOL = ("node", template(nodeSelector={"pool": "train"}), {})


def test_the_runtime_gives_what_the_job_leaves_out():
    facts = still(FLEET, runtime(IN_POOL, numNodes=3)).facts()
    assert chosen(place_manifest(facts, [train_job()])) == ["b1", "b2", "b3"]
    half = gpus(4) | {"requests": {"cpu": "8", "memory": "8Gi"}}
    assert chosen(place_manifest(facts, [train_job(numNodes=2, resourcesPerNode=half)])) == ["b1", "b1"]


def test_a_runtime_may_be_in_the_manifest_and_in_a_namespace():
    own = decode(runtime(IN_POOL, kind="TrainingRuntime", namespace="team", numNodes=1))
    assert chosen(place_manifest(still(FLEET).facts(), [train_job("TrainingRuntime"), own])) == ["b1"]


def test_initializers_are_not_part_of_the_trainers_gang():
    after = {"dependsOn": [{"name": "dataset-initializer", "status": "Complete"}]}
    jobs = ("dataset-initializer", template(0), {}), ("node", template(), after)
    answer = place_manifest(still(FLEET, runtime(*jobs)).facts(), [train_job(numNodes=3)])
    assert chosen(answer) == ["a1", "a2", "a3"]


@pytest.mark.parametrize(("as_node", "pods"), [(True, 3), (False, 4)])
def test_an_mpi_launcher_may_be_one_of_the_nodes(as_node, pods):
    mpi = runtime(("launcher", template(0), {}), ("node", template(0), {}), mpi={"runLauncherAsNode": as_node})
    answer = place_manifest(still(FLEET, mpi).facts(), [train_job(numNodes=3, resourcesPerNode=gpus(8))])
    assert (len(chosen(answer)), set(chosen(answer))) == (pods, {"a1", "a2", "a3"})


def test_without_its_runtime_a_job_is_answered_only_if_it_names_its_gpus():
    facts = still(node("a1")).facts()
    answer = place_manifest(facts, [train_job(resourcesPerNode=gpus(8))])
    assert (chosen(answer), "ClusterTrainingRuntime torch was not found" in str(answer.warnings)) == (["a1"], True)
    with pytest.raises(InputError, match="torch was not found, and resourcesPerNode asks for no GPUs"):
        place_manifest(facts, [train_job(numNodes=2)])


def overridden(form, job_name, pod_spec):
    target = {"targetJobs": [{"name": job_name}]}
    jobs = [{"name": job_name, "template": {"spec": {"template": {"spec": pod_spec}}}}]
    entry = {
        "podSpecOverrides": target | pod_spec,
        "podTemplateOverrides": target | {"spec": pod_spec},
        "runtimePatches": {"manager": "me", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}},
    }
    return decode(thing(API, "TrainJob", "tune", {"runtimeRef": {"name": "torch"}, form: [entry[form]]}))


@pytest.mark.parametrize("form", ["podSpecOverrides", "podTemplateOverrides", "runtimePatches"])
def test_pod_overrides_are_merged_into_the_jobs_that_they_name(form):
    tainted = node(
        "c1", labels={"pool": "spot", "disk": "ssd"}, spec={"taints": [{"key": "t", "effect": "NoSchedule"}]}
    )
    on_ssd = ("node", template(nodeSelector={"pool": "train", "disk": "ssd"}), {})
    others = node("a1", labels={"pool": "spot"}), node("b1", labels={"pool": "train", "disk": "ssd"})
    facts = still(tainted, *others, runtime(on_ssd)).facts()
    patch = {
        "nodeSelector": {"pool": "spot"},
        "tolerations": [{"key": "t", "operator": "Exists"}],
        "containers": [{"name": "main", "env": []}],
    }
    assert chosen(place_manifest(facts, [overridden(form, "node", patch)])) == ["c1"]
    assert chosen(place_manifest(facts, [overridden(form, "other", patch)])) == ["b1"]


def test_resources_per_node_go_to_the_marked_jobs_trainer_and_not_its_sidecar():
    containers = [{"name": "sidecar", "resources": gpus(1)}, {"name": "node", "resources": gpus(8)}]
    step = {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}
    marked = {"template": step | {"spec": {"template": {"spec": {"containers": containers}}}}}
    facts = still(FLEET, runtime(("workers", {}, marked))).facts()
    for each, hosts in ((3, 1), (4, 2)):
        answer = place_manifest(facts, [train_job(numNodes=2, resourcesPerNode=gpus(each))])
        assert (len(chosen(answer)), len(set(chosen(answer)))) == (2, hosts)
