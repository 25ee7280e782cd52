"""Lone pods on Alibaba's openb trace, through the verbs: shuffled, and offered until demand equals the cluster."""

import csv
import gzip
import random
import statistics

from loadtests.bench.common import TRACES, engine_with, has_traces
from scheduler.model.actions import Bind
from scheduler.sim.kube_scheduler import schedule
from tests.builders import decode, node, pod

SEEDS = (42, 43, 44)


def fleet_of_openb():
    with (TRACES / "openb/openb_node_list_gpu_node.csv").open() as stream:
        for row in csv.DictReader(stream):
            size = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", "pods": "1000"}
            yield node(row["sn"], int(row["gpu"]), leaf=None, product=row["model"], size=size)


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as stream:
        return list(csv.DictReader(stream))


def pod_of_openb(row, more=()):
    requests = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"} | dict(more)
    document = pod(row["name"], int(row["num_gpu"]), requests=requests)
    if models := row.get("gpu_spec"):
        allowed = {"key": "nvidia.com/gpu.product", "operator": "In", "values": sorted(set(models.split("|")))}
        required = {"nodeSelectorTerms": [{"matchExpressions": [allowed]}]}
        document["spec"]["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    return document


def pods_of_openb(workload, seed, cluster_gpus):
    rows = rows_of(TRACES / f"openb/openb_pod_list_{workload}.csv.gz")
    random.Random(seed).shuffle(rows)
    for row in rows:
        yield decode(pod_of_openb(row))
        if (cluster_gpus := cluster_gpus - int(row["num_gpu"])) <= 0:
            return


def allocation(workload, seed, sample=None):
    """`sample` is how many feasible nodes kube-scheduler looks for, going on from where it last stopped."""
    fleet = list(fleet_of_openb())
    random.Random(seed).shuffle(fleet)
    engine = engine_with(fleet, preemption="off")
    ledger, start = engine._parts.ledger, 0
    total = ledger.capacity()["gpu"]
    for offered in pods_of_openb(workload, seed, total):
        rows = ledger.view().slots(offered.shape).nonzero()[0].tolist()
        rows = sorted(rows, key=lambda row: (row - start) % len(fleet))[:sample] if sample else rows
        engine.apply(offered)
        if schedule(engine, offered, [ledger.fleet.node(row).name for row in rows]):
            start = rows[-1] + 1
        else:
            engine.remove(offered.key)
        for action in engine.advance():
            if isinstance(action, Bind):
                engine.write_finished(action, None)
    return 100 * ledger.usage.by_account["default"]["gpu"] / total


def main():
    if not has_traces():
        return
    # kube-scheduler's default looks for 50 - nodes / 125 percent: 41% of these 1,213 nodes.
    for label, sample in (("every node offered", None), ("default sampling", 497), ("100 nodes offered", 100)):
        for workload in ("multigpu50", "gpuspec33"):
            results = [allocation(workload, seed, sample) for seed in SEEDS]
            print(
                f"{workload}, {label}: {statistics.mean(results):.2f}% of GPUs allocated "
                f"({min(results):.2f} to {max(results):.2f})",
                flush=True,
            )
