"""Operators' objects, and their pods as each operator labels them. Every object is called j."""

from scheduler.queries.manifests import place_manifest
from tests.builders import decode, flatten, merged, pod, template, thing
from tests.world import still

KUEUE, KAI, VOLCANO = "kueue.x-k8s.io/", "kai.scheduler/", "scheduling.volcano.sh/v1beta1"
KUBEFLOW, RAY = "training.kubeflow.org/", "ray.io/"
JOBSET, LWS = "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
IN_VOLCANO = {"notes": {"scheduling.k8s.io/group-name": "g"}}


def group(api_version, name="g", **spec):
    return [thing(api_version, "PodGroup", name, spec)]


def replicas(count, gpus=8, notes=None, **more):
    return {"replicas": count, "template": template(gpus, notes=notes), **more}


def kubeflow_job(kind, field, spec=None, **roles):
    version = "v2beta1" if kind == "MPIJob" else "v1"
    return thing(f"kubeflow.org/{version}", kind, "j", {field: roles, **(spec or {})})


def kubeflow(kind, role, index, gpus=8, **options):
    labels = {KUBEFLOW + "job-name": "j", KUBEFLOW + "replica-type": role, KUBEFLOW + "replica-index": str(index)}
    return pod(f"{role}-{index}", gpus, owner=f"{kind}/j", labels=labels, **options)


def replicated(name, jobs, pods, notes=None, **more):
    spec = {"parallelism": pods, "completions": pods, "template": template(notes=notes)}
    return {"name": name, "replicas": jobs, "template": {"spec": spec}, **more}


def job_set(*jobs, **meta):
    return thing("jobset.x-k8s.io/v1alpha2", "JobSet", "j", {"replicatedJobs": jobs}, **meta)


def in_job_set(role, job_index, index, attempt="0", notes=None, **options):
    labels = {
        JOBSET + "jobset-name": "j",
        JOBSET + "replicatedjob-name": role,
        JOBSET + "job-index": str(job_index),
        JOBSET + "job-key": f"{role}-{job_index}",
        JOBSET + "restart-attempt": attempt,
    }
    notes = {INDEX: str(index)} | (notes or {})
    return pod(f"{role}-{job_index}-{index}", owner=f"Job/{role}-{job_index}", labels=labels, notes=notes, **options)


def leader_worker_set(size, notes=None, annotations=None, spec=None, **more):
    spec = {"leaderWorkerTemplate": {"size": size, "workerTemplate": template(notes=notes), **more}, **(spec or {})}
    return thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "j", spec, annotations=annotations or {})


def in_leader_worker_set(index, size, notes=None, **options):
    labels = {LWS + "name": "j", LWS + "group-index": "0", LWS + "worker-index": str(index)}
    return pod(f"j-{index}", labels=labels, notes={LWS + "size": str(size)} | (notes or {}), **options)


def ray_spec(autoscaling=False, **workers):
    return {
        "enableInTreeAutoscaling": autoscaling,
        "headGroupSpec": {"template": template(0)},
        "workerGroupSpecs": [{"groupName": "gpu", "template": template(), **workers}],
    }


def ray_cluster(**workers):
    return thing("ray.io/v1", "RayCluster", "j", ray_spec(**workers))


def ray(name, node_type, gpus=8, replica=None, host=0, group="gpu", **options):
    labels = {RAY + "cluster": "j", RAY + "node-type": node_type, RAY + "group": group}
    if replica is not None:
        labels |= {RAY + "worker-group-replica-index": str(replica), RAY + "replica-host-index": str(host)}
    return pod(name, gpus, owner="RayCluster/j", labels=labels, **options)


def placed(fleet, *manifest):
    """The answer of `berth place -f`. A manifest has no UIDs."""
    documents = [merged(document, {"metadata": {"uid": ""}}) for document in flatten(manifest)]
    return place_manifest(still(fleet).facts(), [decode(document) for document in documents])


def leaves(nodes):
    return "".join(name[0] for name in nodes)
