"""Services, and their pods as the controllers label them."""

from tests.builders import node, pod, template, thing
from tests.workloads.operators import LWS

SLICES = "disaggregatedset.x-k8s.io/"
IN_ONE_RACK = {"berth.dev/required-topology": "nvlink"}


def racks(**sizes):
    return [node(f"{name}{index}", clique=f"c.{name}") for name, size in sizes.items() for index in range(size)]


def racks_of(world, prefix=""):
    return "".join(sorted(name[0] for name in world.where(prefix)))


class Role:
    """A LeaderWorkerSet."""

    def __init__(self, name, size, replicas=1, labels=None, notes=None, gpus=8, spec=None, **options):
        self.name, self.size, self.replicas, self.spec = name, size, replicas, spec or {}
        self.labels = {"berth.dev/gang": "model"} if labels is None else labels
        self.notes, self.options = notes or {}, {"gpus": gpus, "restartPolicy": "Always", **options}

    def object(self, replicas=None):
        group = {"size": self.size, "workerTemplate": template(labels=self.labels, notes=self.notes, **self.options)}
        spec = {"replicas": self.replicas if replicas is None else replicas, "leaderWorkerTemplate": group}
        return thing("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", self.name, spec | self.spec)

    def replica(self, number, revision="one"):
        own = {LWS + "name": self.name, LWS + "group-index": str(number), LWS + "template-revision-hash": revision}
        return [
            pod(
                f"{self.name}-{number}-{index}",
                labels=self.labels | own | {LWS + "worker-index": str(index)},
                notes=self.notes | {LWS + "size": str(self.size)},
                owner=f"StatefulSet/{self.name}",
                **self.options,
            )
            for index in range(self.size)
        ]

    def pods(self):
        return [self.replica(number) for number in range(self.replicas)]

    def names(self, number):
        return [f"{self.name}-{number}-{index}" for index in range(self.size)]


class Deployment:
    def __init__(self, name, wanted, gpus=8, labels=None, **options):
        self.name, self.wanted, self.labels = name, wanted, {"app": name} | (labels or {})
        self.options = {"gpus": gpus, "restartPolicy": "Always", **options}

    def _labels(self, revision):
        return self.labels | {"pod-template-hash": f"{self.name}{revision}"}

    def _name(self, revision):
        return f"{self.name}-{self.name}{revision}"

    def replica_set(self, revision, replicas):
        notes = {"revision": str(revision), "desired-replicas": str(self.wanted)}
        return thing(
            "apps/v1",
            "ReplicaSet",
            self._name(revision),
            {"replicas": replicas, "template": template(labels=self._labels(revision), **self.options)},
            annotations={f"deployment.kubernetes.io/{key}": text for key, text in notes.items()},
            ownerReferences=[{"kind": "Deployment", "name": self.name, "uid": self.name, "controller": True}],
        )

    def pod(self, revision, index, **options):
        made = {"labels": self._labels(revision), "owner": f"ReplicaSet/{self._name(revision)}"}
        return pod(f"{self.name}-{revision}-{index}", **made, **self.options | options)

    def running(self, revision=1):
        return [self.replica_set(revision, self.wanted), *(self.pod(revision, index) for index in range(self.wanted))]
