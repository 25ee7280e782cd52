"""Asks the real kube-scheduler where pods may go, through an extender that notes what it is offered and takes none."""

import copy
import json
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

from scheduler.kube.kinds import WATCHED
from scheduler.model.versions import minor_of
from tests import claims
from tests.builders import merged, pod
from tests.e2e.control_plane import ControlPlane, collection
from tests.tools import Process, eventually, program

_GATES = "--feature-gates=DRAExtendedResource=true,DRAPartitionableDevices=true"
_FINALIZER = "example.com/kept"


class Judge(ExitStack):
    def __init__(self, folder, namespaces):
        super().__init__()
        self.folder, self.offered, self.uids, self.collections, self.kept = folder, {}, {}, set(), []
        self.plane = self.enter_context(ControlPlane(folder, audit=False, controllers=False, flags=[_GATES]))
        self.api = self.plane.api
        self.minor = minor_of(self.api.get("/version").json()["gitVersion"])
        self.plane.create(namespaces)
        self.extender = self.enter_context(HTTPServer(("127.0.0.1", 0), self._handler()))
        threading.Thread(target=self.extender.serve_forever, daemon=True).start()
        self.callback(self.extender.shutdown)

    def _handler(self):
        offered = self.offered

        class Filter(BaseHTTPRequestHandler):
            def do_POST(self):
                call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                offered.setdefault(call["Pod"]["metadata"]["uid"], set()).add(frozenset(call["NodeNames"]))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"NodeNames": []}')

            def log_message(self, *_):
                pass

        return Filter

    def ask(self, documents, probes):
        """The nodes offered for each probe by name, and every object as the API server has it."""
        probes = [merged(probe, {"spec": {"schedulingGates": [{"name": "example.com/ready"}]}}) for probe in probes]
        owned = [document for document in documents if "ownerReferences" in document["metadata"]]
        for document in (*(document for document in documents if document not in owned), *probes, *owned):
            for part in self._parts_of(document):
                self._create(part)
        # A new kube-scheduler lists everything before it starts, so it cannot judge by half a cluster.
        with self._kube_scheduler():
            self._await_volumes()
            for probe in probes:
                self.plane.patch(_path(probe), {"spec": {"schedulingGates": None}})
            offered = {probe["metadata"]["name"]: self._offered_for(probe) for probe in probes}
        objects = [document for kind in WATCHED for document in self._list(kind)]
        self._clear()
        return offered, objects

    def _parts_of(self, document):
        """From 1.35, a pool's counters need a slice of their own."""
        if not document.get("spec", {}).get("sharedCounters") or self.minor < 35:
            return [document]
        both = merged(document, {"spec": {"pool": {"resourceSliceCount": 2}}})
        counters = {"metadata": {"name": f"{both['metadata']['name']}-counters"}, "spec": {"devices": None}}
        return [merged(both, counters), merged(both, {"spec": {"sharedCounters": None}})]

    def _create(self, document):
        document = copy.deepcopy(document)
        meta, path = document["metadata"], _path(document)
        meta.pop("uid", None)
        for owner in meta.get("ownerReferences", ()):
            owner["uid"] = self.uids.get(owner["name"], owner["uid"])
        if deleting := meta.pop("deletionTimestamp", None):
            meta["finalizers"] = [_FINALIZER]
        reply = self.api.post(collection(document), json=document)
        assert reply.is_success, reply.text
        self.uids[meta["name"]] = reply.json()["metadata"]["uid"]
        self.collections.add(collection(document))
        if document["kind"] != "Node" and document.get("status", {"phase": "Pending"}) != {"phase": "Pending"}:
            self.plane.patch(f"{path}/status", {"status": document["status"]})
        if deleting:
            self.api.delete(path).raise_for_status()
            self.kept.append(path)

    @contextmanager
    def _kube_scheduler(self):
        extender = {"urlPrefix": f"http://127.0.0.1:{self.extender.server_port}", "filterVerb": "filter"}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.plane.kubeconfig), "qps": 1000, "burst": 1000},
            # What follows a refusal would evict pods and deallocate claims.
            "profiles": [{"schedulerName": "berth", "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [extender | {"nodeCacheCapable": True, "httpTimeout": "90s"}],
        }
        (file := self.folder / "kube-scheduler.json").write_text(json.dumps(config))
        command = [program("kube-scheduler"), f"--config={file}", "--secure-port=0", _GATES]
        with Process(command, self.folder / "kube-scheduler.log"):
            yield

    def _await_volumes(self):
        """Its volume binder has caches of its own, for which it does not wait. They are filled in order."""
        self._create(claims.volume("last", reach={claims.ZONE: "nowhere"}, claim="default/last"))
        self._create(claims.claim("last", volume="last"))
        numbers = count()

        def seen():
            spec = {"containers": [{"name": "main", "image": "any"}], "tolerations": [{"operator": "Exists"}]}
            self._create(scout := pod(f"scout-{next(numbers)}", volumes=[claims.mount("last")], **spec))
            return "PersistentVolume's node affinity" in self._refusal(scout)["message"]

        eventually(seen, "kube-scheduler sees the last volume")

    def _refusal(self, document):
        def condition():
            conditions = self.api.get(_path(document)).json()["status"].get("conditions", ())
            return next((entry for entry in conditions if entry["reason"] != "SchedulingGated"), None)

        return eventually(condition, f"{document['metadata']['name']} is tried", pause=0.01)

    def _offered_for(self, probe):
        """The refusal is written after the extender's answer. With no node to offer, the extender is not called."""
        refusal = self._refusal(probe)
        assert refusal["reason"] == "Unschedulable", refusal
        (nodes,) = self.offered.get(self.uids[probe["metadata"]["name"]], {frozenset()})
        return set(nodes)

    def _list(self, kind):
        reply = self.api.get(kind.path())
        items = [] if reply.status_code == 404 else reply.raise_for_status().json()["items"]
        return [item | {"apiVersion": kind.api_version(), "kind": kind.name} for item in items]

    def _clear(self):
        while self.kept:
            self.plane.patch(self.kept.pop(), {"metadata": {"finalizers": None}})
        while self.collections:
            self.api.delete(f"{self.collections.pop()}?gracePeriodSeconds=0").raise_for_status()
        self.uids.clear()


def _path(document):
    return f"{collection(document)}/{document['metadata']['name']}"
