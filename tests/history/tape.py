"""A recorder without its watches, and objects that change as the API server shows them."""

from itertools import count

import msgspec

from scheduler.history.reader import Reader
from scheduler.history.writer import Writer
from scheduler.kube.kinds import NODES, PODS
from scheduler.model.settings import Settings
from scheduler.model.text import timestamp
from scheduler.queries.history import Archive, history
from scheduler.queries.models import UsageQuery
from scheduler.queries.past_jobs import HistoryQuery
from scheduler.queries.sight import EVERYTHING
from scheduler.queries.usage import usage
from scheduler.recorder.backlog import Backlog, Heard
from scheduler.recorder.journal import Journal
from scheduler.recorder.sources import OTHER_SOURCES, POD_SOURCE
from tests.builders import flatten, merged, nodes, pod, template, thing

START = 1_800_057_600
"""A midnight, UTC."""
HOUR = 3600
SOURCES = (*OTHER_SOURCES, POD_SOURCE)


def source_of(document):
    named = document["apiVersion"].rpartition("/")[0], document["kind"]
    return next(source for source in SOURCES if (source.kind.group, source.kind.name) == named)


def job(name, pods=1, gpus=8, *, kind="Job", **meta):
    spec = {"parallelism": pods, "replicas": pods, "template": template(gpus, labels={"berth.dev/gang": name})}
    return thing("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec, **meta)


def owned_by(document):
    meta = document["metadata"]
    return {
        "ownerReferences": [{"kind": document["kind"], "name": meta["name"], "uid": meta["uid"], "controller": True}]
    }


def members(of, pods, gpus=8, **options):
    name, namespace = of["metadata"]["name"], of["metadata"]["namespace"]
    options = {"labels": {"berth.dev/gang": name}, "namespace": namespace} | options
    return [merged(pod(f"{name}-{rank}", gpus, **options), {"metadata": owned_by(of)}) for rank in range(pods)]


class Tape:
    def __init__(self, database, fleet=None, **settings):
        self.database, self.settings, self.now = str(database), Settings(**settings), START
        self.objects, self.changes, self._versions, self._writer = {}, [], count(1), None
        self.add(nodes("a1 a2 b1 b2") if fleet is None else fleet, watched=False)
        self._open()
        self.relist()

    def close(self):
        self._writer.database.close()

    def _open(self):
        if self._writer:
            self.close()
        self._writer = Writer(self.database)
        self.journal = Journal(self._writer.take_over("cluster"), self.settings)
        self.backlog = Backlog(self.journal)
        self.backlog.owning_kinds = {source.kind.name for source in SOURCES if source.owns_pods}

    def relist(self):
        for source in SOURCES:
            own = [one for one in self.objects.values() if source_of(one) is source]
            seen = tuple(filter(None, (self._seen(one, False) for one in own)))
            if own or source.kind in (NODES, PODS) or source.kind.name == "Job":
                self.backlog.add(Heard(self.now, source.kind.resource, str(next(self._versions)), seen, is_list=True))
        self.save()

    def kill(self, pods_first=False):
        """It starts again, and each watch goes on from what was saved: all of one kind, and then the next."""
        self._open()
        for source in SOURCES[:: -1 if pods_first else 1]:
            saved = int(self.journal.versions.get(source.kind.resource, 0))
            for version, document, deleted in self.changes:
                if source_of(document) is source and version > saved:
                    self._send(version, document, deleted)

    def _seen(self, document, deleted):
        return source_of(document).seen(msgspec.json.encode(document), self.settings, self.now, deleted)

    def _send(self, version, document, deleted):
        seen, resource = self._seen(document, deleted), source_of(document).kind.resource
        self.backlog.add(Heard(self.now, resource, str(version), (seen,) if seen else ()))

    def _changed(self, document, watched=True, deleted=False):
        key = document["kind"], document["metadata"].get("uid") or document["metadata"]["name"]
        self.objects[key] = document = merged(document, {"metadata": {"managedFields": [{"time": self.time}]}})
        if deleted:
            del self.objects[key]
        if watched:
            self.changes.append((next(self._versions), document, deleted))
            self._send(*self.changes[-1])

    @property
    def time(self):
        return timestamp(self.now)

    def _current(self, document):
        return self.objects[document["kind"], document["metadata"].get("uid") or document["metadata"]["name"]]

    def add(self, *documents, watched=True):
        for one in flatten(documents):
            self._changed(merged(one, {"metadata": {"creationTimestamp": self.time}}), watched)

    def patch(self, documents, watched=True, **parts):
        for one in flatten([documents]):
            self._changed(merged(self._current(one), parts), watched)

    def condition(self, documents, kind, status="True", reason="", message="", watched=True, **parts):
        new = {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": self.time}
        for one in flatten([documents]):
            others = [old for old in self._current(one).get("status", {}).get("conditions", []) if old["type"] != kind]
            self.patch(one, watched, **merged(parts, {"status": {"conditions": [*others, new]}}))

    def bind(self, pods, names, watched=True):
        for one, name in zip(pods, names.split(), strict=True):
            self.condition(one, "PodScheduled", watched=watched, spec={"nodeName": name})

    def finish(self, pods, phase="Succeeded", watched=True):
        ended = [{"state": {"terminated": {"finishedAt": self.time}}}]
        self.patch(pods, watched, status={"phase": phase, "containerStatuses": ended})

    def terminate(self, pods):
        self.patch(pods, metadata={"deletionTimestamp": timestamp(self.now + 30), "deletionGracePeriodSeconds": 30})

    def delete(self, *documents, watched=True):
        for one in flatten(documents):
            self._changed(self._current(one), watched, deleted=True)

    def stop(self, pods):
        """As a kubelet stops them."""
        self.terminate(pods)
        self.finish(pods, "Failed")
        self.delete(pods)

    def wait(self, seconds):
        self.save()
        self.now += seconds

    def save(self):
        self.backlog.add(Heard(self.now, PODS.resource, ""))
        self.backlog.show(self.now, hurry=True)
        with self.journal.saving() as batch:
            self._writer.write(batch)

    def prune(self, before):
        self._writer.prune(before)

    def archive(self, sight=EVERYTHING):
        self.save()
        return Archive(Reader(self.database), self.now, self.settings.tree, sight, self.settings.prices)

    def history(self, **query):
        return history(self.archive(), HistoryQuery(**{"since": "520w"} | query))

    def job(self, name):
        (found,) = self.history(namespace="default", name=name).jobs
        return found

    def usage(self, by, counted=None, **query):
        answer = usage(self.archive(), counted or {}, 90, UsageQuery(by=by, **query))
        return {tuple(getattr(row, name) for name in answer.by): row.gpu_hours for row in answer.rows}

    def run(self, name, where, hours, gpus=8, **meta):
        """A Job's whole life."""
        self.add(one := job(name, len(where.split()), gpus, **meta), pods := members(one, len(where.split()), gpus))
        self.bind(pods, where)
        self.wait(hours * HOUR)
        self.finish(pods)
        self.condition(one, "Complete")
        self.delete(one, pods)
