"""The engine on virtual time, with a small stand-in for the API server and kube-scheduler.

It is for logic and for random event orders. What depends on how the real ones behave is in tests/e2e.
"""

import copy
import math
from collections import Counter

from scheduler.engine import Engine
from scheduler.kube import provisioning
from scheduler.kube.dump import to_model
from scheduler.kube.kinds import WATCHED, listings
from scheduler.kube.suspension import has_stale_start, patch_for
from scheduler.kube.writer import binding_notes, conditions_of
from scheduler.model import keys
from scheduler.model.actions import (
    WITHHELD,
    AdmitGroup,
    Annotate,
    Announcement,
    Answer,
    Bind,
    CancelScaleUp,
    Decision,
    Fault,
    LiftGate,
    MarkScheduled,
    Nominate,
    Note,
    Planned,
    Refusal,
    Removal,
    Remove,
    Report,
    RequestScaleUp,
    ReserveVolume,
    SetSuspended,
    Signal,
    Step,
    Stopped,
    Unlock,
    Work,
)
from scheduler.model.objects import Workload
from scheduler.model.settings import Settings
from scheduler.model.signing import Signer
from scheduler.model.text import timestamp
from scheduler.queries.explain import explain
from scheduler.queries.facts import Facts
from scheduler.queries.models import ExplainQuery, PlacementQuery
from scheduler.queries.placements import place
from scheduler.queries.wording import Line, in_full
from scheduler.sim.kube_scheduler import schedule
from tests import hami
from tests.builders import decode, flatten, merged
from tests.job_controller import JobController

START = 1_800_000_000.0
SCHEDULED = {"type": "PodScheduled", "status": "True"}


class World:
    def __init__(self, *documents, active=True, **settings):
        self.settings, self.now, self.active = Settings(**settings), START, active
        self.store, self.models, self.record_key = {}, {}, b"known to Berth alone"
        self.writes, self.decisions, self.removed, self.events, self.stops = [], [], [], [], []
        self.forbids = lambda pod, node: False
        """kube-scheduler's own refusals."""
        self.refusal = "0/9 nodes are available: 9 node(s) did not match."
        self.bind_error = lambda pod: ""
        self.remove_error = lambda pod, how: ""
        self.suspension_refusal = lambda write: None
        self.loses = lambda signal: False
        self.controller = JobController(self)
        self.delays = lambda action: False
        """Which work, binds and removals stay in `delayed` until `resume`."""
        self.plans, self.faults, self.expects_faults = 0, [], False
        self.crash_after_binds, self.crash_after_lock = None, False
        self.admits = lambda node: True
        """Whether the node's kubelet gets round to the pods that wait for HAMi's plugin."""
        self.unadmitted = []
        self.watching, self.backlog = True, []
        self._boot()
        self.add(*documents)

    def _boot(self):
        self.engine = Engine(self.settings, self.read_clock)
        self.engine.signer = Signer(self.record_key)
        self.at_bind, self.awake, self.backlog, self.delayed = {}, set(), [], []
        self.listings = list(to_model(listings(WATCHED), self.settings, print))
        for listing in self.listings:
            self.engine.apply(listing)
        for key, model in self.models.items():
            self.engine.apply(model)
            self.awake.add(key)
        self.engine.set_deciding(self.active)

    def read_clock(self):
        return self.now

    @property
    def time(self):
        return timestamp(self.now)

    def restart(self):
        self._boot()
        self.settle()

    def reconfigure(self, **live):
        self.settings = self.settings.with_live_part_of(Settings(**live))
        self.engine.reconfigure(self.settings)
        self.settle()

    def relist(self):
        """The watch has expired: Berth stands by, reads everything again, and drops what the list lacks."""
        self.engine.set_deciding(False)
        self._carry_out(self.engine.advance())
        self.backlog, self.watching = [], True
        for model in self.models.values():
            self.engine.apply(model)
        for key in [key for kind in WATCHED for key in self.engine.keys(kind.name) if key not in self.models]:
            self.engine.remove(key)
        self.engine.set_deciding(self.active)
        self.settle()

    def resume(self, *indices):
        """Lets some of the delayed actions happen, or all."""
        chosen = [self.delayed[index] for index in indices] if indices else list(self.delayed)
        self.delayed = [action for action in self.delayed if action not in chosen]
        self._carry_out(chosen, resumed=True)
        self.settle()

    @property
    def ledger(self):
        return self.engine._parts.ledger

    def _key(self, name):
        return next(key for key, doc in reversed(self.store.items()) if doc["metadata"]["name"] == name)

    def _deliver(self, event):
        self.backlog.append(event)
        while self.watching and self.backlog:
            method, value = self.backlog.pop(0)
            getattr(self.engine, method)(value)

    def _save(self, document):
        model = decode(document, self.settings)
        if isinstance(model, Workload):
            before = self.store.get(model.key, {"metadata": {}})
            generation = before["metadata"].get("generation", 0) + (before.get("spec") != document.get("spec"))
            document = merged(document, {"metadata": {"generation": generation}})
            model = decode(document, self.settings)
        self.store[model.key], self.models[model.key] = document, model
        self._deliver(("apply", model))
        return model

    def _wake_all(self):
        self.awake |= {key for key, model in self.models.items() if key[0] == "Pod" and model.pending}

    def add(self, *documents, settle=True):
        for document in copy.deepcopy(flatten(documents)):
            document["metadata"].setdefault("creationTimestamp", timestamp(self.now))
            if document["kind"] == "Pod" and document["spec"].get("nodeName"):
                document.setdefault("status", {}).setdefault("startTime", timestamp(self.now))
            self._save(document)
        self._wake_all()
        if settle:
            self.settle()

    def patch(self, name, settle=True, **parts):
        self._save(merged(self.store[self._key(name)], parts))
        self._wake_all()
        if settle:
            self.settle()

    def annotate(self, name, notes):
        """None removes one."""
        self._save(_without_nulls(merged(self.store[self._key(name)], {"metadata": {"annotations": notes}})))
        self._wake_all()
        self.settle()

    def terminate(self, *names):
        for name in names:
            self.patch(name, settle=False, metadata={"deletionTimestamp": timestamp(self.now + 30)})
        self.settle()

    def become_ready(self, *names):
        for name in names:
            self._set_conditions(self.models[self._key(name)], {"type": "Ready", "status": "True"})
        self._wake_all()
        self.settle()

    def finish(self, *names, phase="Succeeded"):
        for name in names:
            self.patch(name, settle=False, status={"phase": phase})
        self.settle()

    def delete(self, *names, settle=True):
        for name in names:
            key = self._key(name)
            del self.store[key], self.models[key]
            self._deliver(("remove", key))
        self._wake_all()
        if settle:
            self.settle()

    def wait(self, seconds):
        end = self.now + seconds
        while (due := max(self.engine.next_due, self.now + 0.01)) <= end:
            self.now = due
            self.settle()
        self.now = end
        self.settle()

    def settle(self):
        for _ in range(500):
            actions = self.engine.advance()
            self._carry_out(actions)
            if not (
                self._schedule()
                or actions
                or self._admit()
                or self.controller.sync()
                or self.engine.next_due == -math.inf
            ):
                return
        raise AssertionError("the scheduler does not come to rest")

    def used(self, node):
        amounts = Counter()
        for pod in self.pods():
            if pod.node == node and pod.occupies:
                amounts.update(dict(pod.shape.requests))
        return amounts

    def _feasible(self, pod):
        assumed = [(self.models[key], node) for key, node in self.at_bind.items() if key in self.models]
        names = []
        for node in (model for key, model in self.models.items() if key[0] == "Node"):
            used = self.used(node.name) + Counter(dict(pod.shape.requests))
            for other, where in assumed:
                used.update(dict(other.shape.requests) if where == node.name and not other.node else {})
            size = dict(node.allocatable)
            if node.cards:
                size[hami.GPU] = int(self.store[node.key]["status"]["allocatable"][hami.GPU])
            ignored = ("dra/", hami.MEMORY, hami.CORES, "nvidia.com/priority")
            asked = [name for name, _ in pod.shape.requests if not name.startswith(ignored)]
            allowed = (pod.shape.constraints.tolerations or not node.taints) and not self.forbids(pod.name, node.name)
            if allowed and all(used[name] <= size.get(name, 0) for name in asked):
                names.append(node.name)
        return names

    def _schedule(self):
        """One scheduling cycle for each pod that is awake, the nominated node first."""
        awake = [self.models[key] for key in self.models if key in self.awake and key[0] == "Pod"]
        self.awake = set()
        tried = False
        for pod in sorted(awake, key=lambda pod: -pod.priority):
            pod = self.models.get(pod.key, pod)
            if not pod.pending or pod.gates or pod.key in self.at_bind or pod.scheduler != "berth" or not self.active:
                continue
            tried, feasible = True, self._feasible(pod)
            if chosen := schedule(self.engine, pod, feasible):
                if chosen.reply.waits:
                    self.at_bind[pod.key] = chosen.node
            else:
                message = "berth: refused" if feasible else self.refusal
                self._set_conditions(
                    pod, SCHEDULED | {"status": "False", "reason": "Unschedulable", "message": message}
                )
            self._carry_out(self.engine.take_actions())
        return tried

    def _set_conditions(self, pod, *conditions):
        self._save(_with_conditions(self.store[pod.key], *conditions))

    def _carry_out(self, actions, resumed=False):
        engine = self.engine
        for action in actions:
            if engine is not self.engine:
                return
            if isinstance(action, (Work, Bind, Remove, SetSuspended)) and not resumed and self.delays(action):
                self.delayed.append(action)
                continue
            if isinstance(action, Nominate | Bind | Remove | SetSuspended | Report | Note | Signal):
                if not engine.clear_to_send(action):
                    if isinstance(action, (Bind, Remove, SetSuspended)):
                        engine.write_finished(action, WITHHELD)
                    continue
                self.writes.append(action)
            match action:
                case Decision():
                    self.decisions.append(action)
                case Stopped():
                    self.stops.append(action)
                case Planned():
                    self.plans += 1
                case Fault():
                    self.faults.append(action)
                    if not self.expects_faults:
                        raise action.error
                case Work():
                    engine.work_finished(action, action.run())
                case Answer():
                    self.at_bind.pop(("Pod", action.uid), None)
                    if action.error and (key := ("Pod", action.uid)) in self.store:
                        self._save(merged(self.store[key], {"status": {"nominatedNodeName": ""}}))
                case Announcement():
                    self.events.append((action.subject.name, action.message))
                case Note():
                    self.events.append((action.pod.name, action.message))
                case Remove():
                    self._remove(action)
                case SetSuspended():
                    self._set_suspended(action)
                case Bind():
                    self._bind(action)
                case _ if isinstance(action, Signal):
                    self._signal(action)
                case Nominate() if action.pod.key in self.store:
                    spec = self._ungated(action.pod) if action.node else {}
                    self._save(
                        merged(self.store[action.pod.key], {"spec": spec, "status": {"nominatedNodeName": action.node}})
                    )
                    self.awake.add(action.pod.key)
                case Report() if action.pod.key in self.store:
                    self._set_conditions(action.pod, *conditions_of(action))
                case Report() if action.pod.placeholder:
                    self.events.append((action.pod.job.name, action.message))

    def _ungated(self, pod):
        return {"schedulingGates": [{"name": gate} for gate in self.models[pod.key].gates if gate != keys.GANG]}

    def _signal(self, action):
        match action:
            case _ if self.loses(action):
                pass
            case LiftGate(pod) if pod.key in self.store:
                self._save(merged(self.store[pod.key], {"spec": self._ungated(pod)}))
                self.awake.add(pod.key)
            case MarkScheduled(pod) if pod.key in self.store:
                self._set_conditions(pod, SCHEDULED)
            case ReserveVolume(claim, volume) if not self.store[self._key(volume)]["spec"].get("claimRef"):
                self.patch(volume, settle=False, spec={"claimRef": {"namespace": claim.namespace, "name": claim.name}})
            case Annotate(subject, notes) if subject.kind == "PersistentVolumeClaim":
                self.patch(subject.name, settle=False, metadata={"annotations": notes})
            case Annotate(subject, notes) if (key := (subject.kind, subject.uid or subject.name)) in self.store:
                self._save(_without_nulls(merged(self.store[key], {"metadata": {"annotations": notes}})))
            case AdmitGroup(subject) if subject[:3] in self.store:
                self._save(merged(self.store[subject[:3]], {"status": {"phase": "Inqueue"}}))
            case Unlock(node, lock) if self.lock(node) == lock:
                self.set_lock(node, None)
            case RequestScaleUp():
                template, request = provisioning.documents(action)
                self.add(request | {"apiVersion": f"{provisioning.GROUP}/v1", "template": template}, settle=False)
            case CancelScaleUp(subject) if subject[:3] in self.store:
                self.delete(subject.name, settle=False)

    def _set_suspended(self, action):
        document = self.store.get(action.job.key)
        patch = self.suspension_refusal(action) or (document and patch_for(document, action, self.now))
        if isinstance(patch, dict) and action.step is not Step.DRY_SUSPEND:
            if patch.get("spec") == {"suspend": False} and has_stale_start(action.job, document):
                patch |= {"status": {"startTime": None}}
            self._save(_without_nulls(merged(document, patch)))
        self.engine.write_finished(action, patch if isinstance(patch, Refusal) else None)

    def _remove(self, action):
        pod = self.models.get(action.pod.key)
        error = self.remove_error(pod.name, action.how) if pod else ""
        if pod and not (error or pod.terminating or action.how is Removal.DRY_EVICTION):
            self.removed.append(pod.name)
            self._save(merged(self.store[pod.key], {"metadata": {"deletionTimestamp": timestamp(self.now + 30)}}))
        self.engine.write_finished(action, Refusal(error) if error else None)

    def _bind(self, action):
        pod = self.models.get(action.pod.key)
        error = self.bind_error(pod.name) if pod and pod.pending else "the pod is gone"
        if action.slices and ("Node", action.node) not in self.store:
            error = "the node is gone"
        if action.slices and not error:
            if (held := self.lock(action.node)) and not held.endswith(f",{pod.namespace},{pod.name}"):
                return self.engine.write_finished(action, Refusal("the node is locked", lock=held))
            self.set_lock(action.node, f"{timestamp(self.now)},{pod.namespace},{pod.name}")
            if self.crash_after_lock:
                self.crash_after_lock = self.active = False
                return self._boot()
            self.unadmitted.append(pod.key)
        if not error:
            notes = binding_notes(action, self.now)
            status = {"phase": "Pending" if action.slices else "Running", "startTime": timestamp(self.now)}
            spec = {"nodeName": action.node} | self._ungated(pod)
            bound = merged(self.store[pod.key], {"metadata": {"annotations": notes}, "spec": spec, "status": status})
            self._save(_with_conditions(bound, SCHEDULED))
            if self.crash_after_binds is not None:
                self.crash_after_binds -= 1
                if not self.crash_after_binds:
                    self.crash_after_binds, self.active = None, False
                    return self._boot()
        self.engine.write_finished(action, Refusal(error) if error else None)

    def lock(self, node):
        return self.store.get(("Node", node), {}).get("metadata", {}).get("annotations", {}).get(hami.LOCK)

    def set_lock(self, node, text):
        self._save(_without_nulls(merged(self.store["Node", node], {"metadata": {"annotations": {hami.LOCK: text}}})))

    def _admit(self):
        there = [self.models[key] for key in self.unadmitted if key in self.models and self.models[key].occupies]
        there = [pod for pod in there if ("Node", pod.node) in self.store]
        self.unadmitted = [pod.key for pod in there if not self.admits(pod.node)]
        for pod in (ready := [pod for pod in there if pod.key not in self.unadmitted]):
            assert not hami.allocate(self.store["Node", pod.node], self.store[pod.key])
            done = {"metadata": {"annotations": {hami.PHASE: "success"}}, "status": {"phase": "Running"}}
            self._save(merged(self.store[pod.key], done))
            self.set_lock(pod.node, None)
        return bool(ready)

    def cards(self, name):
        document = self.store[self._key(name)]
        return document["spec"].get("nodeName"), hami.cards_of(document)

    def overcommitted(self):
        running = [(pod.node, self.store[pod.key]) for pod in self.pods() if pod.occupies]
        return [
            card
            for key, node in self.models.items()
            if key[0] == "Node" and node.chooses_cards
            for card in hami.overcommitted(self.store[key], [pod for on, pod in running if on == node.name])
        ]

    def revive(self):
        self.active = True
        self.restart()

    def pods(self, prefix=""):
        return [model for key, model in self.models.items() if key[0] == "Pod" and model.name.startswith(prefix)]

    def where(self, prefix):
        """The nodes of the live pods whose names start so, in the order of their names."""
        return [pod.node for pod in sorted(self.pods(prefix), key=lambda pod: (len(pod.name), pod.name)) if pod.live]

    def said(self, name):
        """The message of Berth's condition, once it has had time to appear."""
        self.wait(3)
        reported = self.models[self._key(name)].reported
        return reported[1] if reported else ""

    def reservations(self):
        return sorted(
            (seat.node, str(reservation.kind)) for reservation in self.ledger.reservations for seat in reservation.seats
        )

    def facts(self):
        return Facts(self.engine.snapshot())

    def place(self, pods=None, gpus=None, **query):
        sized = {"pods": pods, "gpus_per_pod": 8 if gpus is None else gpus} if pods else {}
        return place(self.facts(), PlacementQuery(**sized, **query))

    def explain(self, name, namespace="default"):
        return explain(self.facts(), ExplainQuery(namespace=namespace, name=name))


def _with_conditions(document, *conditions):
    by_type = {entry["type"]: entry for entry in (*document["status"].get("conditions", []), *conditions)}
    return merged(document, {"status": {"conditions": list(by_type.values())}})


def _without_nulls(document):
    notes = {key: text for key, text in document["metadata"]["annotations"].items() if text is not None}
    return document | {"metadata": document["metadata"] | {"annotations": notes}}


def still(*documents, **settings):
    """A cluster that Berth only looks at."""
    return World(*documents, active=False, **settings)


def chosen(answer):
    return [assignment.node for assignment in answer.assignments]


def shown(answer):
    """As the command line prints it."""
    return "\n".join(one.text if isinstance(one, Line) else "\n".join(one.as_lines()) for one in in_full(answer))
