"""Rules between pods, as parts of a pod's spec, and the gangs that operators make with them."""

from scheduler.kube.samples import LEAF
from tests.builders import merged, pod, template, thing

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_JOB_KEY, _EXCLUSIVE = "jobset.sigs.k8s.io/job-key", "alpha.jobset.sigs.k8s.io/exclusive-topology"


def term(labels, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}} | fields


def apart(labels, key=HOST, **fields):
    return {"affinity": {"podAntiAffinity": {_REQUIRED: [term(labels, key, **fields)]}}}


def beside(labels, key=HOST, **fields):
    return {"affinity": {"podAffinity": {_REQUIRED: [term(labels, key, **fields)]}}}


def spread(labels, *keys, **fields):
    hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields
    return {"topologySpreadConstraints": [term(labels, key, **hard) for key in keys]}


def of_gang(name):
    return {"berth.dev/gang": name}


def exclusive_job_set(name, jobs, size, key=LEAF):
    """The JobSet, and by Job its pods as the webhook leaves them. All but the first wait for it to be bound."""
    spec = {"parallelism": size, "completions": size, "template": template(restartPolicy="Never")}
    replicated = {"name": "w", "replicas": jobs, "template": {"spec": spec}}
    job_set = thing(
        "jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": [replicated]}, annotations={_EXCLUSIVE: key}
    )

    def member(job, index):
        labels = {
            "jobset.sigs.k8s.io/jobset-name": name,
            "jobset.sigs.k8s.io/replicatedjob-name": "w",
            "jobset.sigs.k8s.io/job-index": str(job),
            "batch.kubernetes.io/job-completion-index": str(index),
            _JOB_KEY: f"{name}{job}",
        }
        others = [
            {"key": _JOB_KEY, "operator": "Exists"},
            {"key": _JOB_KEY, "operator": "NotIn", "values": [labels[_JOB_KEY]]},
        ]
        alone = merged(
            beside({_JOB_KEY: labels[_JOB_KEY]}, key, namespaceSelector={}),
            apart({}, key, labelSelector={"matchExpressions": others}, namespaceSelector={}),
        )
        return pod(f"{name}-w-{job}-{index}", labels=labels, notes={_EXCLUSIVE: key}, **({} if index else alone))

    return job_set, [[member(job, index) for index in range(size)] for job in range(jobs)]
