"""A seeded random cluster, and probe pods that mix every hard rule."""

import random

from tests.builders import node, pod
from tests.claims import A_WHILE_AGO, HOSTNAME, ZONE
from tests.differential.hardware import BETA_ZONE, ZONES, Devices, Volumes, namespace

NAMESPACES = [namespace("red", {"team": "a"}), namespace("green", {"team": "a"}), namespace("blue", {"team": "b"})]
GPU, RACK = "nvidia.com/gpu", "example.com/rack"
_NAMES = [document["metadata"]["name"] for document in NAMESPACES]
_LABELS = {"app": ("web", "db", "train"), "version": ("1", "2")}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class RandomCluster:
    def __init__(self, seed, probes):
        self.chance = chance = random.Random(seed)
        self.documents = [self.node(f"n{index}") for index in range(chance.randint(8, 16))]
        self.nodes = {one["metadata"]["name"]: one["metadata"]["labels"] for one in self.documents}
        self.without_plugin = [
            one["metadata"]["name"] for one in self.documents if GPU not in one["status"]["capacity"]
        ]
        self.volumes = Volumes(chance, self.nodes, self.documents)
        self.devices = Devices(chance, self.without_plugin, self.documents)
        for index in range(len(self.nodes) * 2):
            self.documents.append(self.running(f"running-{index}", chance.choice(list(self.nodes))))
        self.probes = [self.probe(f"probe-{index}") for index in range(probes)]

    def sometimes(self, share):
        return self.chance.random() < share

    def node(self, name):
        chance = self.chance
        labels = {HOSTNAME: f"{name}.example" if self.sometimes(0.2) else name, "cores": str(chance.randint(1, 4))}
        for key, values, share in ((ZONE, ZONES, 0.9), (BETA_ZONE, ZONES, 0.15), (RACK, "abcde", 0.9)):
            if self.sometimes(share):
                labels[key] = chance.choice(values)
        size = {"cpu": str(chance.choice((8, 12, 16))), "memory": "32Gi", "pods": chance.choice(("3", *["110"] * 9))}
        effect = chance.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
        taints = [{"key": "reserved", "value": chance.choice("xy"), "effect": effect}] if self.sometimes(0.12) else []
        spec = {"taints": taints, "unschedulable": self.sometimes(0.04)}
        return node(name, 4 if self.sometimes(0.35) else 0, leaf="", labels=labels, size=size, spec=spec)

    def container(self, name, most_cpus):
        requests = {
            "cpu": f"{self.chance.randint(1, most_cpus * 4) * 250}m",
            "memory": f"{self.chance.randint(1, 6)}Gi",
        }
        return {"name": name, "image": "any", "resources": {"requests": requests}}

    def base(self, name, on, most_cpus):
        chance = self.chance
        labels = {key: chance.choice(values) for key, values in _LABELS.items() if self.sometimes(0.85)}
        document = pod(name, 0, on=on, labels=labels, namespace=chance.choices(_NAMES, (4, 1, 1))[0])
        spec = document["spec"]
        spec |= {"containers": [self.container("main", most_cpus)], "initContainers": [], "volumes": []}
        for index in range(chance.choice((0, 0, 0, 1, 2))):
            sidecar = {"restartPolicy": "Always"} if self.sometimes(0.5) else {}
            spec["initContainers"].append(self.container(f"init-{index}", 2 if sidecar else 4) | sidecar)
        if self.sometimes(0.4 if on else 0.2):
            chance.choice(spec["containers"] * 3 + spec["initContainers"])["ports"] = [self.port()]
            spec["hostNetwork"] = self.sometimes(0.2)
        if self.sometimes(0.2 if on else 0.06):
            spec["volumes"].append({"name": "disk"} | self.disk())
        if self.sometimes(0.5 if on else 0.35):
            spec["volumes"] += self.volumes.for_pod(document["metadata"]["namespace"], name, on)
        return document

    def port(self):
        chance = self.chance
        number = chance.choice((80, 80, 80, 443))
        address, protocol = (
            chance.choice(("", "0.0.0.0", "127.0.0.2", "127.0.0.3")),
            chance.choice(("TCP", "TCP", "UDP")),
        )
        return {
            "containerPort": number,
            "hostPort": chance.choice((number, number, number, 0)),
            "hostIP": address,
            "protocol": protocol,
        }

    def disk(self):
        chance, mode = self.chance, {"readOnly": self.sometimes(0.5)}
        if self.sometimes(0.5):
            return {"iscsi": {"targetPortal": "portal", "iqn": "iqn.2026-01.com.example:disk", "lun": 0} | mode}
        return {"rbd": {"monitors": chance.sample(("m1", "m2", "m3"), chance.randint(1, 2)), "image": "disk"} | mode}

    def running(self, name, on):
        chance, document = self.chance, self.base(name, on, 3)
        spec, space = document["spec"], document["metadata"]["namespace"]
        if self.sometimes(0.08):
            document["status"]["phase"] = chance.choice(("Succeeded", "Failed"))
            return document
        if self.sometimes(0.1):
            document["metadata"]["deletionTimestamp"] = A_WHILE_AGO
        if self.sometimes(0.1):
            spec["affinity"] = {"podAntiAffinity": {_REQUIRED: [self.pod_term((HOSTNAME, HOSTNAME, RACK))]}}
        if self.sometimes(0.5):
            spec["resourceClaims"] = self.devices.for_running(space, on)
        if self.sometimes(0.3) and (on not in self.without_plugin or self.devices.back(space, on)):
            spec["containers"][0]["resources"]["limits"] = {GPU: "1"}
        elif self.sometimes(0.3):
            self.resize(document)
        return document

    def resize(self, document):
        status = document["status"]
        for kind, statuses in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
            status[statuses] = [
                {
                    "name": container["name"],
                    "allocatedResources": self.container("", 5)["resources"]["requests"],
                    "resources": self.container("", 5)["resources"],
                }
                for container in document["spec"][kind]
                if kind == "containers" or container.get("restartPolicy")  # No other can be resized before 1.36.
            ]
        if reason := self.chance.choice(("", "Deferred", "Infeasible", "Infeasible")):
            status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]

    def probe(self, name):
        chance, document = self.chance, self.base(name, "", 5)
        spec, space, affinity = document["spec"], document["metadata"]["namespace"], {}
        if self.sometimes(0.12):
            spec["nodeSelector"] = {ZONE: chance.choice(ZONES)}
        if self.sometimes(0.15):
            terms = [self.node_term() for _ in range(chance.randint(1, 2))]
            affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}
        for kind, share in (("podAffinity", 0.2), ("podAntiAffinity", 0.25)):
            if self.sometimes(share):
                affinity[kind] = {_REQUIRED: [self.pod_term() for _ in range(chance.choice((1, 1, 1, 2)))]}
        if self.sometimes(0.3):
            keys = chance.sample((HOSTNAME, ZONE, RACK), chance.choice((1, 1, 2)))
            spec["topologySpreadConstraints"] = [self.spread(key) for key in keys]
        if self.sometimes(0.4):
            by_value = {"key": "reserved", "value": "x", "effect": chance.choice(("", "NoSchedule"))}
            spec["tolerations"] = [chance.choice(({"operator": "Exists"}, by_value))]
        if self.sometimes(0.2):
            spec["resourceClaims"] = self.devices.for_probe(space)
        elif self.sometimes(0.2):
            spec["containers"][0]["resources"]["limits"] = {GPU: str(chance.randint(1, 4))}
        elif self.sometimes(0.1):
            spec["resources"] = {"requests": {"cpu": str(chance.randint(9, 12))}}
        if self.sometimes(0.03):
            spec["volumes"].append(self.volumes.zonal(space))
        spec["affinity"] = affinity
        return document

    def node_term(self):
        chance = self.chance
        if self.sometimes(0.15):
            operator = chance.choice(("In", "NotIn"))
            return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["n1"]}]}
        if self.sometimes(0.3):
            return {"matchExpressions": [{"key": "cores", "operator": chance.choice(("Gt", "Lt")), "values": ["3"]}]}
        return {"matchExpressions": [self.expression(RACK, "abcde")]}

    def expression(self, key, values):
        operator = self.chance.choices(("In", "NotIn", "Exists", "DoesNotExist"), (5, 3, 1, 1))[0]
        chosen = self.chance.sample(values, self.chance.randint(1, 2)) if "In" in operator else []
        return {"key": key, "operator": operator, "values": chosen}

    def selecting(self):
        """A label selector, perhaps with matchLabelKeys; rarely an empty one, or none."""
        chance = self.chance
        if self.sometimes(0.06):
            return chance.choice(({}, {"labelSelector": {}}))
        by_label = {"matchLabels": {"app": chance.choice(_LABELS["app"])}}
        selector = by_label if self.sometimes(0.6) else {"matchExpressions": [self.expression("app", _LABELS["app"])]}
        return {"labelSelector": selector} | ({"matchLabelKeys": ["version"]} if self.sometimes(0.25) else {})

    def pod_term(self, keys=(HOSTNAME, ZONE, RACK)):
        chance = self.chance
        term = {"topologyKey": chance.choice(keys)} | self.selecting()
        if "matchLabelKeys" in term and self.sometimes(0.4):
            term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
        if self.sometimes(0.2):
            term["namespaces"] = chance.sample(_NAMES, chance.randint(1, 2))
        if self.sometimes(0.25):
            term["namespaceSelector"] = chance.choice(({}, {"matchLabels": {"team": chance.choice("ab")}}))
        return term

    def spread(self, key):
        chance = self.chance
        constraint = {"topologyKey": key, "maxSkew": chance.choice((1, 1, 2)), "whenUnsatisfiable": "DoNotSchedule"}
        if self.sometimes(0.1):
            constraint["whenUnsatisfiable"] = "ScheduleAnyway"
        elif self.sometimes(0.2):
            constraint["minDomains"] = chance.randint(2, 6)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self.sometimes(0.4):
                constraint[policy] = chance.choice(("Honor", "Ignore"))
        return constraint | self.selecting()
