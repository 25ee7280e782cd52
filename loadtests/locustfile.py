"""Load for a Berth that serves a dump on this machine. `make loadtest` starts one and runs this against it.

Every reply's content is checked. The verbs bind pods, so do not point this at a live cluster.
"""

import random
import time
import uuid

import gevent
import grpc
from grpc.experimental.gevent import init_gevent
from locust import FastHttpUser, between, events, task

from loadtests.objects import realistic
from scheduler.api.proto import placement_pb2 as pb
from scheduler.kube import samples

init_gevent()
SAMPLE = 500


@events.init_command_line_parser.add_listener
def _options(parser):
    parser.add_argument("--extender-port", type=int, default=8888)
    parser.add_argument("--grpc-port", type=int, default=9090)


class Checking(FastHttpUser):
    abstract = True
    host = "http://127.0.0.1:8080"

    def call(self, url, body, name, is_right):
        """The reply, or None if it was wrong or turned away."""
        with self.client.request("POST" if body else "GET", url, json=body, name=name, catch_response=True) as reply:
            if reply.status_code == 429:
                reply.request_meta["name"] += " (429)"
                return reply.success()
            if reply.status_code != 200 or not is_right(content := reply.json()):
                return reply.failure(f"{reply.status_code}: {(reply.text or '')[:200]}")
            return content


def _binding(pod, node):
    meta = pod["metadata"]
    return {"PodName": meta["name"], "PodNamespace": meta["namespace"], "PodUID": meta["uid"], "Node": node}


class KubeScheduler(Checking):
    """There is one, since the real one filters a pod at a time and binds concurrently."""

    fixed_count = 1
    wait_time = between(0, 0.01)

    def on_start(self):
        self.url = f"http://127.0.0.1:{self.environment.parsed_options.extender_port}"
        self.nodes = [node["name"] for node in self.client.get("/v1/topology", name="topology").json()["nodes"]]

    def filter(self, pod, names, name, is_right=lambda passed: True):
        def complete(reply):
            answered = {*reply["NodeNames"], *reply["FailedNodes"], *reply["FailedAndUnresolvableNodes"]}
            return set(reply["NodeNames"]) <= set(names) <= answered and is_right(reply["NodeNames"])

        reply = self.call(f"{self.url}/filter", {"Pod": pod, "NodeNames": names}, name, complete)
        return reply["NodeNames"] if reply else []

    def bind(self, pod, node):
        self.call(f"{self.url}/bind", _binding(pod, node), "bind", lambda reply: reply == {"Error": ""})

    @task(8)
    def lone_pod(self):
        pod = realistic(samples.pod(f"lone-{uuid.uuid4().hex}", random.choice((1, 1, 2, 4, 8))))
        if passed := self.filter(
            pod, random.sample(self.nodes, min(SAMPLE, len(self.nodes))), "filter, lone pod", bool
        ):

            def one_best(scores):
                return [entry["Score"] for entry in scores].count(10) == 1 and [
                    entry["Host"] for entry in scores
                ] == passed

            if scores := self.call(f"{self.url}/prioritize", {"Pod": pod, "NodeNames": passed}, "prioritize", one_best):
                self.bind(pod, max(scores, key=lambda entry: entry["Score"])["Host"])

    @task(1)
    def direct_gang(self):
        """Filter is how a dump hears of a pod. Berth binds these itself, with no bind call."""
        name, size = uuid.uuid4().hex, random.choice((2, 4, 8))
        pods = [realistic(samples.pod(f"{name}-{rank}", gang=name, size=size, rank=rank)) for rank in range(size)]
        for pod in pods:
            pod["spec"]["schedulerName"] = "berth-direct"
            self.filter(pod, self.nodes[:1], "filter, direct member")
        seats = set()

        def is_bound_apart(reply):
            """Only a pod that is bound already is refused in these words."""
            node = reply["Error"].partition(" bound to ")[2]
            apart = node and node not in seats
            seats.add(node)
            return apart

        for pod in pods:
            self.call(f"{self.url}/bind", _binding(pod, "nowhere"), "direct, bound", is_bound_apart)

    @task(1)
    def gang(self):
        name, size = uuid.uuid4().hex, random.choice((2, 4, 8))
        pods = [realistic(samples.pod(f"{name}-{rank}", gang=name, size=size, rank=rank)) for rank in range(size)]
        for pod in pods[:-1]:
            self.filter(pod, self.nodes[:SAMPLE], "filter, incomplete gang", lambda passed: not passed)
        # A dump has no pods to nominate, so every node is offered to learn the planned one.
        planned = [
            self.filter(pod, self.nodes, "filter, member", lambda passed: len(passed) == 1) for pod in reversed(pods)
        ]
        if all(planned):
            gevent.joinall(
                [gevent.spawn(self.bind, pod, node) for pod, (node,) in zip(reversed(pods), planned, strict=True)]
            )


def _question():
    return {
        "pods": random.choice((2, 8, 32, 128, 512)),
        "gpus_per_pod": 8,
        "required": random.choice(("", "", "leaf", "spine")),
    }


def _sound(question, fits, nodes, spans, reason):
    if not fits:
        return bool(reason) and not nodes
    return len(set(nodes)) == question["pods"] == spans["node"] and spans.get(question["required"], 1) == 1


class Asker(Checking):
    wait_time = between(0.05, 0.3)

    def on_start(self):
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.environment.parsed_options.grpc_port}")
        self.place = self.channel.unary_unary(
            "/berth.v1.Placement/Place", pb.PlacementQuery.SerializeToString, pb.PlacementAnswer.FromString
        )

    def on_stop(self):
        self.channel.close()

    @task(5)
    def over_http(self):
        asked = _question()

        def is_right(reply):
            return _sound(
                asked, reply["fits"], [seat["node"] for seat in reply["assignments"]], reply["spans"], reply["reason"]
            )

        self.call("/v1/placements", asked, "placements", is_right)

    @task(1)
    def capacity(self):
        self.call("/v1/capacity", None, "capacity", lambda reply: 8 * reply["slots"] <= reply["devices"][0]["free"])

    @task(1)
    def queue(self):
        def in_order(reply):
            positions = [job["position"] for job in reply["jobs"] if job.get("position")]
            return positions == sorted(set(positions)) and 0 < len(reply["jobs"]) <= 100

        self.call("/v1/queue?limit=100", None, "queue", in_order)

    @task(1)
    def quota(self):
        self.call("/v1/quota", None, "quota", lambda reply: 0 < sum(one["share"] for one in reply["queues"]) <= 1)

    @task(1)
    def usage(self):
        def adds_up(reply):
            return (
                abs(sum(row["gpu_hours"] for row in reply["rows"]) - reply["gpu_hours"])
                < 0.01 * len(reply["rows"]) + 0.01
            )

        self.call("/v1/usage?by=namespace,model", None, "usage", adds_up)

    @task(1)
    def defrag(self):
        """No pod of the dump is movable."""
        self.call("/v1/defrag", {"name": ""}, "defrag", lambda reply: reply["summary"] and not reply["moves"])

    @task(5)
    def over_grpc(self):
        asked, began, name, problem = _question(), time.perf_counter(), "Place", None
        try:
            reply = self.place(pb.PlacementQuery(**asked), timeout=60)
            if not _sound(asked, reply.fits, [seat.node for seat in reply.assignments], reply.spans, reply.reason):
                problem = AssertionError(f"a wrong answer to {asked}")
        except grpc.RpcError as error:
            name, problem = (
                ("Place (exhausted)", None) if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED else (name, error)
            )
        took = 1000 * (time.perf_counter() - began)
        self.environment.events.request.fire(
            request_type="gRPC", name=name, response_time=took, response_length=0, exception=problem
        )
