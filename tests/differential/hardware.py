"""Random volumes and devices for a random cluster, and the claims that its pods make on them."""

from itertools import count

from tests import claims
from tests.builders import thing
from tests.claims import CHANNEL, HOSTNAME, ZONE

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
ZONES = ("z1", "z2", "z3")
DISK, LVM = "disk.example.com", "lvm.example.com"
_MODES = ("ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod")
_MODELS = ("H100", "L4")


class Volumes:
    def __init__(self, chance, nodes, documents):
        self.chance, self.nodes, self.documents = chance, nodes, documents
        self.numbers, self.named = count(), {}
        documents += [
            claims.storage_class("now", DISK, waits=False),
            claims.storage_class("later", DISK, zones=chance.sample(ZONES, chance.randint(0, 2))),
            claims.storage_class("lvm", LVM, zones=chance.sample(ZONES, chance.choice((0, 2)))),
            claims.storage_class("local"),
            claims.storage_class("zonal"),
            claims.csi_driver(DISK),
            claims.csi_driver(LVM, reports_capacity=True),
        ]
        for zone in chance.sample(ZONES, 2):
            documents.append(claims.volume(f"in-{zone}", "zonal", chance.randint(1, 4), reach={ZONE: zone}))
        for name, labels in nodes.items():
            self.equip(name, labels[HOSTNAME])

    def equip(self, name, host):
        chance = self.chance
        if chance.random() < 0.8:
            self.documents.append(claims.csi_node(name, {DISK: chance.choice((None, 0, 1, 2, 2, 3, 4, 20))}))
        if chance.random() < 0.8:
            largest = {"maximumVolumeSize": f"{chance.randint(1, 4)}Gi"} if chance.random() < 0.3 else {}
            self.documents.append(claims.capacity(name, "lvm", chance.randint(1, 5), {HOSTNAME: host}) | largest)
        # kube-scheduler picks among a node's volumes of one size in no fixed order.
        for size in chance.sample(range(1, 6), chance.randint(0, 3)):
            volume = claims.volume(f"{name}-{size}", "local", size, reach={HOSTNAME: host})
            volume["metadata"]["labels"] = {"speed": chance.choice(("fast", "fast", "slow"))}
            volume["spec"]["volumeMode"] = "Block" if chance.random() < 0.1 else "Filesystem"
            volume["status"]["phase"] = "Released" if chance.random() < 0.1 else "Available"
            self.documents.append(volume)
        if chance.random() < 0.3:
            self.documents.append(claims.volume(f"{name}-left", "now", driver=DISK))
            self.documents.append(claims.attachment(f"{name}-left", name, DISK))

    def for_pod(self, namespace, pod_name, node):
        chance, volumes = self.chance, []
        makers = {self.bound: 8, self.delayed: 1 if node else 7, self.static: 0 if node else 5, self.broken: 0.6}
        for maker in chance.choices(list(makers), list(makers.values()), k=chance.choice((1, 1, 1, 2, 3))):
            named = self.named.setdefault(namespace, [])
            volume = f"v{next(self.numbers)}"
            if named and maker == self.bound and chance.random() < 0.5:
                volumes.append(claims.mount(chance.choice(named), volume))
                continue
            scratch = not node and chance.random() < 0.2
            claim = maker(f"{pod_name}-{volume}", namespace, node)
            if scratch and claim:
                volumes.append(claims.scratch(volume, claim["spec"]["storageClassName"]))
                claims.give(claim, pod_name if chance.random() < 0.95 else "a-stranger")
            else:
                volumes.append(claims.mount(f"{pod_name}-{volume}", volume))
                if maker != self.broken and claim["spec"]["storageClassName"] != "zonal":
                    named.append(f"{pod_name}-{volume}")
            self.documents += [claim] if claim else []
        return volumes

    def bound(self, name, namespace, node):
        chance, zones = self.chance, self.chance.sample(ZONES, self.chance.randint(1, 2))
        host = chance.choice(list(self.nodes.values()))[HOSTNAME]
        reach = chance.choice((None, None, None, {ZONE: zones}, {HOSTNAME: host}))
        mode = chance.choice(_MODES)
        volume = claims.volume(name, "now", reach=reach, driver=DISK, mode=mode, claim=f"{namespace}/{name}")
        if reach is None and chance.random() < 0.4:
            volume["metadata"]["labels"] = {chance.choice((ZONE, BETA_ZONE)): "__".join(zones)}
        elif reach is None and chance.random() < 0.1:
            by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [by_name]}}
        self.documents.append(volume)
        if node and chance.random() < 0.7:
            self.documents.append(claims.attachment(name, node, DISK))
        return claims.claim(name, "now", volume=name, mode=mode, namespace=namespace)

    def delayed(self, name, namespace, node):
        chance = self.chance
        storage_class, size = chance.choice(("later", "lvm")), chance.randint(1, 4)
        claim = claims.claim(name, storage_class, size, mode=chance.choice(_MODES), namespace=namespace)
        if chance.random() < 0.1:
            claim["metadata"]["annotations"] = {claims.SELECTED_NODE: chance.choice(list(self.nodes))}
        return claim

    def static(self, name, namespace, _):
        chance = self.chance
        claim = claims.claim(name, "local", chance.randint(1, 4), namespace=namespace)
        if (kind := chance.random()) < 0.2:
            claim["spec"]["selector"] = {"matchLabels": {"speed": "fast"}}
        elif kind < 0.3:
            host = chance.choice(list(self.nodes.values()))[HOSTNAME]
            kept = claims.volume(
                name, "local", chance.randint(2, 5), reach={HOSTNAME: host}, claim=f"{namespace}/{name}"
            )
            self.documents.append(kept)
        elif kind < 0.35:
            claim["spec"]["volumeMode"] = "Block"
        return claim

    def zonal(self, namespace):
        """For a pod with no other: Berth says that it has not checked how many such volumes are left."""
        name = f"zonal-{next(self.numbers)}"
        self.documents.append(claims.claim(name, "zonal", self.chance.randint(1, 3), namespace=namespace))
        return claims.mount(name, name)

    def broken(self, name, namespace, _):
        fault = self.chance.choice(("missing", "immediate", "no class", "no volume", "lost", "deleting", "prebound"))
        if fault in ("missing", "immediate", "no class"):
            storage_class = "now" if fault == "immediate" else "gone"
            return None if fault == "missing" else claims.claim(name, storage_class, namespace=namespace)
        claim = claims.claim(name, "later", volume=name, namespace=namespace)
        if fault != "no volume":
            self.documents.append(claims.volume(name, "later", driver=DISK, claim=f"{namespace}/{name}"))
        if fault == "lost":
            claim["status"]["phase"] = "Lost"
        elif fault == "deleting":
            claim["metadata"]["deletionTimestamp"] = claims.A_WHILE_AGO
        elif fault == "prebound":
            claim["metadata"]["annotations"], claim["status"] = {}, {"phase": "Pending"}
        return claim


class Devices:
    def __init__(self, chance, nodes, documents):
        """`nodes` are those without a device plugin."""
        self.chance, self.documents, self.numbers = chance, documents, count()
        self.extended = chance.random() < 0.6
        self.free, self.allocated = {name: [] for name in nodes}, {}
        documents += claims.nvidia_classes(extended=self.extended)
        of_model = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].productName == \"H100\""
        documents.append(claims.device_class("h100", of_model, "device.attributes['gpu.nvidia.com'].type == 'gpu'"))
        for name in nodes:
            if chance.random() < 0.8:
                documents.append(claims.channel_slice(name))
                self.free[name].append((CHANNEL, "compute-domain.nvidia.com", "channel-0"))
            gpus, halved = chance.randint(1, 4), chance.random() < 0.5
            documents.append(claims.gpu_slice(name, gpus, chance.choice(_MODELS), halved=halved, generation=2))
            if chance.random() < 0.2:
                documents.append(claims.gpu_slice(name, 8, "H100", generation=1))
            for gpu in range(gpus):
                halves = [("mig.nvidia.com", "gpu.nvidia.com", f"gpu-{gpu}-half-{half}") for half in range(2)]
                whole = [("gpu.nvidia.com", "gpu.nvidia.com", f"gpu-{gpu}")]
                self.free[name] += halves if halved and chance.random() < 0.6 else whole

    def allocate(self, namespace, node, device_class=None):
        """A claim that holds one of the node's devices, if one is left."""
        choices = [device for device in self.free.get(node, ()) if device_class in (None, device[0])]
        if not choices:
            return None
        self.free[node].remove(device := self.chance.choice(choices))
        claim = claims.device_claim(f"d{next(self.numbers)}", device[0], namespace=namespace)
        self.documents.append(claims.allocated(claim, node, *device[1:]))
        return claim

    def for_running(self, namespace, node):
        claim = self.allocate(namespace, node)
        if claim:
            self.allocated.setdefault(namespace, []).append(claim["metadata"]["name"])
        return [{"name": "device", "resourceClaimName": claim["metadata"]["name"]}] if claim else []

    def back(self, namespace, node):
        """Whether a running pod can have had one nvidia.com/gpu from this node's devices."""
        claim = self.extended and self.allocate(namespace, node, "gpu.nvidia.com")
        if claim:
            claim["metadata"]["annotations"] = {"resource.kubernetes.io/extended-resource-claim": "true"}
            claims.give(claim, "a-stranger")
        return bool(claim)

    def for_probe(self, namespace):
        chance = self.chance
        if self.allocated.get(namespace) and chance.random() < 0.15:
            return [{"name": "device", "resourceClaimName": chance.choice(self.allocated[namespace])}]
        gpus = chance.choices(("gpu.nvidia.com", "mig.nvidia.com", "h100", "gone"), (10, 5, 5, 1))[0]
        asked = chance.choice(({gpus: chance.randint(1, 3)}, {gpus: 1}, {CHANNEL: 1}, {gpus: 1, CHANNEL: 1}))
        names = [f"d{next(self.numbers)}" for _ in asked]
        for name, (device_class, how_many) in zip(names, asked.items(), strict=True):
            self.documents.append(claims.device_claim(name, device_class, how_many, namespace=namespace))
        return [{"name": name, "resourceClaimName": name} for name in names]


def namespace(name, labels):
    return thing("v1", "Namespace", name, {}, namespace="", labels=labels)
