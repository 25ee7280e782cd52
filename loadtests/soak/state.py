"""The cluster as the API server has shown it, and what follows from that alone."""

from collections import Counter, defaultdict

from scheduler.kube.samples import LEAF
from scheduler.model import keys

GPUS_EACH = 8
STAGE = "soak.example.com/stage"
"""The label and taint of the nodes that are kept for the jobs at which faults aim."""
_INDEX = "batch.kubernetes.io/job-completion-index"


def name_of(document):
    return document["metadata"]["name"]


def job_of(pod):
    return pod["metadata"]["labels"]["job-name"]


def index_of(pod):
    return int(pod["metadata"]["labels"][_INDEX])


def node_of(pod):
    return pod["spec"].get("nodeName")


def queue_of(pod):
    return pod["metadata"]["labels"].get(keys.QUEUE)


def gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])


def _priority(pod):
    return ("low", "", "high").index(pod["spec"].get("priorityClassName", ""))


def needs_one_leaf(pod):
    return keys.REQUIRED_TOPOLOGY in pod["metadata"].get("annotations", {})


def is_leaving(document):
    return "deletionTimestamp" in document["metadata"]


def takes_room(pod):
    return bool(node_of(pod)) and pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_placed(pod):
    return takes_room(pod) and not is_leaving(pod)


def is_pending(pod):
    return not node_of(pod) and not is_leaving(pod) and pod["status"]["phase"] == "Pending"


def is_suspended(job):
    return bool(job["spec"].get("suspend"))


def has_condition(document, kind, status="True"):
    conditions = document.get("status", {}).get("conditions", [])
    return any((one["type"], one["status"]) == (kind, status) for one in conditions)


class State:
    def __init__(self, nodes, queues):
        self.leaf_of = {name_of(node): node["metadata"]["labels"][LEAF] for node in nodes}
        self.stage = {name_of(node) for node in nodes if STAGE in node["metadata"]["labels"]}
        self.limits = {name: queue["limit"] for name, queue in queues.items() if "limit" in queue}
        self.guarantees = Counter({name: queue.get("guaranteed", 0) for name, queue in queues.items()})
        self.pods, self.jobs = {}, {}
        self.down, self.cordoned = {}, set()
        self.lost = defaultdict(set)
        """By job: the indexes that died with their nodes, and have not been bound again."""
        self._members = defaultdict(dict)

    def put(self, pod):
        self.pods[name_of(pod)] = self._members[job_of(pod)][name_of(pod)] = pod

    def remove(self, pod):
        self.pods.pop(name_of(pod), None)
        self._members[job_of(pod)].pop(name_of(pod), None)

    def members(self, job, which=bool):
        return [pod for pod in self._members.get(job, {}).values() if which(pod)]

    def stranded(self, job):
        return [pod for pod in self.members(job, is_placed) if node_of(pod) in self.down]

    def missing(self, job):
        """The indexes that neither have a node nor have succeeded."""
        there = self.members(job, lambda pod: is_placed(pod) or pod["status"]["phase"] == "Succeeded")
        return set(range(self.jobs[job]["spec"]["completions"])) - set(map(index_of, there))

    def asks(self, job):
        """How many pods it waits to have placed. None while its controller has yet to make them, or to end the last."""
        if is_suspended(self.jobs[job]):
            return 0 if self.members(job, takes_room) else len(self.missing(job))
        missing = self.missing(job)
        return len(missing) if missing == set(map(index_of, self.members(job, is_pending))) else 0

    def outranks(self, pod, job):
        other = self.jobs[job]["spec"]["template"]
        return queue_of(pod) == queue_of(other) and _priority(pod) > _priority(other)

    def reclaims_from(self, pod, job):
        """The pod, which is bound, is within its queue's guarantee, and the job would be beyond its own."""
        other, used = self.jobs[job]["spec"]["template"], self.used(queue_of)
        borrows = used[queue_of(other)] + len(self.missing(job)) * gpus(other) > self.guarantees[queue_of(other)]
        return borrows and queue_of(pod) != queue_of(other) and used[queue_of(pod)] <= self.guarantees[queue_of(pod)]

    def used(self, by):
        used = Counter()
        for pod in filter(takes_room, self.pods.values()):
            used[by(pod)] += gpus(pod)
        return used

    def fits(self, job, held):
        """`held` is the number of seats that Berth may keep for each job. They are taken to be where they hurt most."""
        pod, count = self.jobs[job]["spec"]["template"], self.asks(job)
        staged, queue = STAGE in pod["spec"].get("nodeSelector", {}), queue_of(pod)
        others = [(self.jobs[other]["spec"]["template"], seats) for other, seats in held.items() if other != job]
        promised = sum(gpus(other) * seats for other, seats in others if queue_of(other) == queue)
        if queue in self.limits and self.used(queue_of)[queue] + promised + count * gpus(pod) > self.limits[queue]:
            return False
        used, domains = self.used(node_of), defaultdict(list)
        own = {self.leaf_of[node_of(peer)] for peer in self.members(job, is_placed)} if needs_one_leaf(pod) else ()
        for node, leaf in self.leaf_of.items():
            is_open = node not in self.down and node not in self.cordoned and (node in self.stage) == staged
            if is_open and (not own or leaf in own):
                domains[leaf if needs_one_leaf(pod) else ""].append((GPUS_EACH - used[node]) // gpus(pod))
        kept = sum(seats for other, seats in others if (STAGE in other["spec"].get("nodeSelector", {})) == staged)
        return count > 0 and any(sum(sorted(room, reverse=True)[kept:]) >= count for room in domains.values())
