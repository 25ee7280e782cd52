"""The questions. None changes anything, and bad input raises InputError."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from berth import answers
from scheduler.client.asking import Asker, question_for

Shown = TypeVar("Shown", bound=answers.Shown)


class Cluster:
    """Get one from `berth.connect` or `berth.load`."""

    def __init__(self, asker: Asker, name: str) -> None:
        self._asker, self._name = asker, name

    def __repr__(self) -> str:
        return f"<berth.Cluster {self._name}>"

    def _ask(self, method: str, shown: type[Shown], /, **fields: Any) -> Shown:
        return shown.model_validate(dict(self._asker.ask(method, question_for(method, **fields))))

    def place(
        self,
        pods: int | None = None,
        gpus_per_pod: int | None = None,
        *,
        required: str | None = None,
        segment_size: int | None = None,
        segment_level: str | None = None,
        segments: str | None = None,
        resources: Mapping[str, str | float] | None = None,
        node_selector: Mapping[str, str] | None = None,
        tolerations: Sequence[Mapping[str, str]] | None = None,
        roles: Sequence[Mapping[str, Any]] | None = None,
        gpu_resource: str | None = None,
        gpu_model: str | None = None,
        queue: str | None = None,
        priority: int | None = None,
        add: int | None = None,
        like: str | None = None,
    ) -> answers.Placement:
        """Will these pods fit, and where? If not, why, and what would help?

        `required` is a level that all must share. With `priority`, a remedy says who would be preempted. With
        `add=2, like="leaf=r03"`, the answer is for a cluster with two more such leaves.
        """
        fields = {name: value for name, value in locals().items() if name != "self"}
        return self._ask("Place", answers.Placement, **fields)

    def place_manifest(
        self, manifest: str | Path, *, add: int | None = None, like: str | None = None
    ) -> answers.Placement:
        """The same for a job, given as YAML or JSON text, or as the Path of a file."""
        if isinstance(manifest, Path):
            from scheduler.kube.files import read_text

            manifest = read_text(manifest)
        return self._ask("PlaceManifest", answers.Placement, manifest=manifest, add=add, like=like)

    def explain(self, name: str) -> answers.Explanation:
        """Why NAMESPACE/NAME waits; or, if it runs, how well it sits."""
        namespace, _, name = name.rpartition("/")
        return self._ask("Explain", answers.Explanation, namespace=namespace or self._asker.namespace, name=name)

    def queue(
        self, *, queue: str = "", namespace: str = "", state: str = "", limit: int | None = None
    ) -> answers.Queue:
        """Who waits, in the order in which they will be tried, and when each may start; then who runs."""
        return self._ask("Queue", answers.Queue, queue=queue, namespace=namespace, state=state, limit=limit)

    def quota(self, *, queue: str = "", namespace: str = "") -> answers.Quota:
        """The tree of queues, with what each is guaranteed, uses and has borrowed; and the bookings."""
        return self._ask("Quota", answers.Quota, queue=queue, namespace=namespace)

    def usage(
        self,
        *,
        since: str = "7d",
        until: str | None = None,
        by: str | Sequence[str] = "queue",
        queue: str = "",
        namespace: str = "",
    ) -> answers.Usage:
        """GPU-hours since a span ago or a date, by any of day, queue, namespace, model, job and user."""
        return self._ask("Usage", answers.Usage, since=since, until=until, by=by, queue=queue, namespace=namespace)

    def idle(self, *, queue: str = "", namespace: str = "") -> answers.Idle:
        """Jobs whose GPUs do nothing, and those that could do with less. It needs the setting gpu_use."""
        return self._ask("Idle", answers.Idle, queue=queue, namespace=namespace)

    def history(
        self,
        name: str = "",
        *,
        since: str | None = None,
        until: str | None = None,
        queue: str | None = None,
        namespace: str | None = None,
        user: str | None = None,
        stopped: bool | None = None,
        stopped_by: str | None = None,
        limit: int | None = None,
        before: int | None = None,
        failing_nodes: bool | None = None,
    ) -> answers.History:
        """What happened to NAMESPACE/NAME, or else to the last week's jobs. It needs a recorder."""
        fields = {key: value for key, value in locals().items() if key != "self"}
        if name:
            own, _, fields["name"] = name.rpartition("/")
            fields["namespace"] = own or namespace or self._asker.namespace
        return self._ask("History", answers.History, **fields)

    def capacity(
        self,
        gpus_per_pod: int | None = None,
        *,
        gpu_resource: str = "",
        gpu_memory: int | None = None,
        add: int | None = None,
        like: str | None = None,
    ) -> answers.Capacity:
        """Free GPUs by model, and the largest gang that fits at each level."""
        fields = {name: value for name, value in locals().items() if name != "self"}
        return self._ask("Capacity", answers.Capacity, **fields)

    def drain(self, *nodes: str, domain: str = "") -> answers.Drain:
        """What draining these nodes, or a domain such as "leaf=r03", would do. It drains nothing."""
        return self._ask("Drain", answers.Drain, nodes=nodes, domain=domain)

    def defrag(self, name: str = "") -> answers.Defrag:
        """Which movable jobs to restart elsewhere: for NAMESPACE/NAME, or else for whoever would gain."""
        namespace, _, name = name.rpartition("/")
        return self._ask("Defrag", answers.Defrag, namespace=namespace or (name and self._asker.namespace), name=name)

    def topology(self) -> answers.Topology:
        """Domains and nodes, with who uses their GPUs."""
        return self._ask("Topology", answers.Topology)
