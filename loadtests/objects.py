"""Objects of the size that real clusters have: a pod is about 6 KB of JSON."""

import json
from itertools import chain

from scheduler.kube import samples


def realistic(pod):
    meta, spec = pod["metadata"], pod["spec"]
    meta["labels"] |= {
        "app.kubernetes.io/name": "trainer",
        "app.kubernetes.io/instance": meta["name"].rpartition("-")[0],
        "team": "research",
    }
    meta["annotations"] |= {"prometheus.io/scrape": "true", "example.com/run": meta["uid"] * 8}
    container = spec["containers"][0]
    container["command"] = [
        "torchrun",
        "--nproc-per-node=8",
        "train.py",
        *(f"--option-{index}=value" for index in range(20)),
    ]
    container["env"] = [
        {"name": f"SETTING_{index}", "value": f"value-of-setting-{index}-for-this-run"} for index in range(40)
    ]
    container["volumeMounts"] = [{"name": f"volume-{index}", "mountPath": f"/mnt/volume-{index}"} for index in range(6)]
    spec["volumes"] = [{"name": f"volume-{index}", "configMap": {"name": f"config-{index}"}} for index in range(6)]
    spec["tolerations"] = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    if "nodeName" in spec:
        since = meta["creationTimestamp"]
        kinds = ("Initialized", "Ready", "ContainersReady", "PodScheduled", "PodReadyToStartContainers")
        pod["status"] |= {
            "startTime": since,
            "conditions": [
                {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": since} for kind in kinds
            ],
            "containerStatuses": [
                {
                    "name": "main",
                    "imageID": "sha256:" + "0" * 64,
                    "ready": True,
                    "state": {"running": {"startedAt": since}},
                }
            ],
        }
    return pod


def services(pods, nodes):
    """Pods without GPUs, spread over the generated fleet."""
    for index in range(pods):
        owner = f"service{index // 20}"
        pod = samples.pod(f"{owner}-{index}", 0, on=f"gpu-{index % nodes:05}", namespace=f"team-{index // 20 % 50}")
        pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}]
        yield pod


def write_dump(file, nodes, filled=0.5, small_pods=0):
    with file.open("w") as stream:
        stream.write('{"apiVersion": "v1", "kind": "List", "items": [')
        for index, document in enumerate(chain(samples.fleet(nodes, filled), services(small_pods, nodes))):
            text = json.dumps(realistic(document) if document["kind"] == "Pod" else document)
            stream.write(f",{text}" if index else text)
        stream.write("]}")
    return file
