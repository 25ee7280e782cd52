"""Each gang's scale-ups, and which of a pool's new nodes came for which. A new leader takes up their requests."""

from dataclasses import dataclass, field

from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.scale_up import ScaleUp
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Note, Subject
from scheduler.model.objects import Key
from scheduler.model.pod import Pod
from scheduler.placement.ledger import Ledger


@dataclass(eq=False)
class ScaleUpBook:
    _pools: Pools
    _ledger: Ledger
    _work_queue: WorkQueue
    _outbox: Outbox
    open: dict[Gang, ScaleUp] = field(default_factory=dict, init=False)
    """Those that a gang waits for."""
    _closed: dict[Gang, list[ScaleUp]] = field(default_factory=dict, init=False)
    """A request stays while its gang uses the nodes, since a provider may take them back with it."""

    def of(self, gang: Gang) -> list[ScaleUp]:
        """The oldest first."""
        return [*self._closed.get(gang, ()), *([self.open[gang]] if gang in self.open else ())]

    @property
    def request_keys(self) -> set[Key]:
        return {scale_up.key for gang in {*self.open, *self._closed} for scale_up in self.of(gang)}

    # Events.

    def node_changed(self, name: str) -> None:
        """Before the pass, so that nobody else is given a node that has just come."""
        if not self.open:
            return None
        for gang, scale_up in self.open.items():
            if name in scale_up.arrived or any(seat.node == name for seat in scale_up.present):
                return self._work_queue.add(gang)
        node = self._ledger.nodes.get(name)
        takers = [gang for gang, one in self.open.items() if node and gang.demands and one.may_have_brought(node)]
        if not (node and takers) or any(name in one.arrived for closed in self._closed.values() for one in closed):
            return None

        def preference(gang: Gang) -> tuple[bool, bool, int]:
            """Beside its others, and then to the order that it does most to complete, in case too few come."""
            scale_up = self.open[gang]
            sites = {self._ledger.nodes[one].site for one in scale_up.arrived if one in self._ledger.nodes}
            confined = bool(scale_up.request and scale_up.request.required)
            return confined and node.site not in sites, confined and bool(sites), scale_up.lacking

        scale_up = self.open[gang := min(takers, key=preference)]
        if not self._is_in_use(name, scale_up):
            scale_up.arrived.append(name)
            scale_up.last_came = self._work_queue.now()
            self._work_queue.add(gang)

    def _is_in_use(self, node: str, scale_up: ScaleUp) -> bool:
        unused = self._ledger.unused()
        return unused.emptied().has_room(node, scale_up.load) and not unused.has_room(node, scale_up.load)

    def pod_bound(self, pod: Pod) -> None:
        """Work that outranks a gang may take its room, and any work once its order has stalled."""
        for gang, scale_up in self.open.items() if pod.binding and pod.shape.accelerated else ():
            seats = [seat for seat in scale_up.present if seat.node == pod.node]
            taken = bool(seats) and self._ledger.unused().unseated(seats) is not None
            taken = taken or (pod.node in scale_up.arrived and self._is_in_use(pod.node, scale_up))
            if taken and pod.uid not in gang.roster.members:
                scale_up.lose(pod.node)
                self._work_queue.add(gang)

    def request_changed(self, key: Key) -> None:
        self._pools.request_changed(key)
        for gang in [gang for gang in {**self.open, **self._closed} if any(one.key == key for one in self.of(gang))]:
            self._work_queue.add(gang)
            if (scale_up := self.open.get(gang)) and scale_up.key == key:
                scale_up.seen = self._pools.request(key) or scale_up.seen
                self._look_for_nodes(scale_up)

    def _look_for_nodes(self, scale_up: ScaleUp) -> None:
        for name in self._pools.nodes(scale_up.pool_name):
            if name not in scale_up.earlier:
                self.node_changed(name)

    # One gang's.

    def take_up(self, gang: Gang) -> None:
        """The requests of an earlier leader. Which present nodes they counted on is not stored."""
        for request, record in self._pools.requests_for(gang) if gang.demands or gang.roster.live else ():
            pool, in_use = self._pools.active.get(record.pool), {pod.node for pod in gang.roster.live.values()}
            if pool is None or request.key in self.request_keys:
                continue
            nodes = [self._ledger.nodes[name] for name in self._pools.nodes(record.pool)]
            earlier = {node.name for node in nodes if node.created <= request.created}
            asked = gang.minimal_demand.request if gang.demands else None
            subject, load = Subject(*request.key), tuple(sorted(record.load.items()))
            scale_up = ScaleUp(subject, record.pool, pool, record.nodes, load, request.created, asked, [], earlier)
            scale_up.seen = request
            scale_up.arrived = [node.name for node in nodes if node.name in in_use and scale_up.may_have_brought(node)]
            if scale_up.arrived or not asked:
                self._closed.setdefault(gang, []).append(scale_up)
            else:
                self.close(gang)
                scale_up.nodes, self.open[gang] = min(record.nodes, asked.pods), scale_up
                self._look_for_nodes(scale_up)

    def close(self, gang: Gang) -> None:
        if scale_up := self.open.pop(gang, None):
            self._closed.setdefault(gang, []).append(scale_up)
            self._ledger.reconsider()  # The pool has room again.

    def drop_unused(self, gang: Gang) -> None:
        """Deletes the requests of the closed scale-ups on whose nodes it has neither a member nor a seat."""
        closed = self._closed.pop(gang, [])
        in_use = self._nodes_of(gang) if closed else set()
        for scale_up in closed:
            request = self._pools.request(scale_up.key)
            revoked = request.conditions.get("CapacityRevoked") if request else None
            if revoked and revoked.is_true:
                text = f"the autoscaler is taking back its nodes: {revoked.message[:300] or revoked.reason}"
                self._outbox.extend(Note(pod, "CapacityRevoked", text) for pod in gang.roster.live.values())
            if request and not (revoked and revoked.is_true) and in_use.intersection(scale_up.arrived):
                self._closed.setdefault(gang, []).append(scale_up)
            else:
                self._pools.cancel(scale_up)

    def _nodes_of(self, gang: Gang) -> set[str]:
        members = (*gang.roster.live.values(), *gang.roster.on_failed_node.values())
        held = (reservation.nodes for reservation in self._ledger.reservations.of(gang.id))
        return {pod.node for pod in members}.union(*held)
