from collections import Counter
from itertools import combinations_with_replacement, product

from hypothesis import event, given, settings
from hypothesis import strategies as st

from scheduler.model.node import Node
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.model.rules import Identity, PodRules, PodTerm, Spread
from scheduler.model.selectors import Requirement
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import fits, plan
from scheduler.placement.problem import Problem
from tests.placement import oracle
from tests.placement.rule_oracle import Kind, Term, lets_all_in, lets_in
from tests.placement.test_planner import EXAMPLES, GPU, clusters, in_segments
from topology.schemes import Label, Site

terms = st.builds(
    Term, st.sampled_from(["host", "host", "zone", "leaf", "rack"]), st.sampled_from(["a", "a", "b", "!a"])
)


def some(strategy):
    return st.one_of(st.just(()), st.tuples(strategy), st.lists(strategy, max_size=2).map(tuple))


spreads = st.tuples(terms, st.integers(1, 2), st.sampled_from([1, 1, 1, 3]))
apps = st.sampled_from("aab")
none, one = st.just(()), st.just(1)
kinds = st.one_of(
    st.builds(Kind, apps, one, none, some(terms), none),
    st.builds(Kind, apps, one, none, none, some(spreads)),
    st.builds(Kind, apps, one, some(terms), none, none),
    st.builds(Kind, apps, one, some(terms), some(terms), some(spreads)),
)


def shape_of(kind):
    def term(one):
        return PodTerm(one.key, (Requirement("app", "NotIn" if "!" in one.app else "In", (one.app[-1],)),), ("ns",))

    spread = tuple(Spread(term(one), skew, least) for one, skew, least in kind.spread)
    rules = PodRules(tuple(map(term, kind.affinity)), tuple(map(term, kind.anti_affinity)), spread)
    return Shape(((GPU, kind.gpus),) if kind.gpus else (), rules=rules)


def request_of(members, **options):
    roles = tuple(
        Role(shape_of(kind), tuple(rank for rank, one in enumerate(members) if one == kind))
        for kind in dict.fromkeys(members)
    )
    identities = tuple(
        (rank, Identity("ns", {"app": kind.app, "rank": str(rank)})) for rank, kind in enumerate(members)
    )
    return Request(roles, identities=identities, **options)


class Cluster:
    def __init__(self, machines, data, running_gpus=0):
        self.machines, self.labels, ledger = machines, {}, Ledger()
        for machine in machines:
            place = {"zone": machine.zone, "leaf": machine.leaf, "rack": data.draw(st.sampled_from([*"ppqq", None]))}
            self.labels[machine.name] = {key: value for key, value in place.items() if value} | {"host": machine.name}
            site = tuple(
                Label(level, level, value) for level in oracle.LEVELS[:-1] if (value := getattr(machine, level))
            )
            size = ((GPU, machine.slots),)
            ledger.set_node(
                Node(machine.name, self.labels[machine.name], size, Site("test", site), degraded=bool(machine.penalty))
            )
        others = st.builds(Kind, apps, st.just(running_gpus), none, some(terms), none)
        self.there = data.draw(st.lists(st.tuples(others, st.sampled_from(list(self.labels))), max_size=3))
        self.pods = [
            Pod(str(index), "ns", str(index), shape_of(kind), {"app": kind.app}, node=node)
            for index, (kind, node) in enumerate(self.there)
        ]
        self.view = ledger.view().taking(Seat(0, pod.node, pod.shape, identity=pod.identity) for pod in self.pods)

    def allows(self, members, names, there=None):
        there, seated = self.there if there is None else there, list(zip(members, names, strict=True))
        used = Counter()
        for kind, name in (*there, *seated):
            used[name] += kind.gpus
        roomy = all(used[machine.name] <= machine.slots for machine in self.machines if machine.name in names)
        return roomy and lets_all_in(self.labels, there, seated)

    def check_waves(self, members, placement):
        """Each pod passes, whether it comes first or last in its wave."""
        seated = {rank: (members[rank], node) for rank, node in placement.nodes.items()}
        there = list(self.there)
        waves = placement.waves or [list(seated)]
        assert sorted(rank for wave in waves for rank in wave) == list(seated)
        for wave in waves:
            for rank in wave:
                assert lets_in(self.labels, there, *seated[rank])
                assert lets_in(self.labels, there + [seated[other] for other in wave if other != rank], *seated[rank])
            there += [seated[rank] for rank in wave]


@settings(max_examples=EXAMPLES)
@given(clusters(most=5), kinds, st.data())
def test_one_pod_has_the_nodes_that_kube_scheduler_gives_it(machines, kind, data):
    cluster = Cluster(machines, data)
    slots = cluster.view.slots(shape_of(kind).labelled(Identity("ns", {"app": kind.app})))
    found = {name for name, row in cluster.view.fleet.rows.items() if slots[row]}
    assert found == {name for name in cluster.labels if cluster.allows([kind], [name])}


@settings(max_examples=EXAMPLES)
@given(clusters(most=6), kinds, st.data())
def test_like_pods_under_rules_cost_what_the_oracle_does(machines, kind, data):
    cluster = Cluster(machines, data)
    of = oracle.domains(machines)
    if any("rack" in labels for labels in cluster.labels.values()):
        of["rack"] = {name: labels.get("rack", name) for name, labels in cluster.labels.items()}
    required, level = data.draw(st.sampled_from([None, None, *of])), data.draw(st.sampled_from([None] * 4 + [*of]))
    members = [kind] * data.draw(st.sampled_from([2, 4]) if level else st.integers(1, 5))
    pairs = in_segments(len(members), [(2, level)] if level else [])
    request = request_of(members, required=required or "", confined=pairs)

    def valid(names):
        paired = not level or all(count % 2 == 0 for count in Counter(of[level][name] for name in names).values())
        return paired and (not required or len({of[required][name] for name in names}) == 1)

    placement = plan(cluster.view, request)

    everything = combinations_with_replacement(cluster.labels, len(members))
    allowed = [names for names in everything if valid(names) and cluster.allows(members, names)]
    event(f"allowed {bool(allowed)}, found {bool(placement.nodes)}, exact {placement.exact}")
    problem = Problem(cluster.view, request)
    assert fits(problem, problem.free) == bool(placement.nodes)
    if placement.nodes is None:
        assert not allowed or (not placement.exact and len(kind.spread) > 1)
        return
    names = list(placement.nodes.values())
    assert tuple(sorted(names)) in allowed
    assert not level or all(of[level][a] == of[level][b] for a, b in zip(names[::2], names[1::2], strict=True))
    cluster.check_waves(members, placement)
    if placement.exact:
        # The last term of the objective counts the slots that the rules leave, which the oracle does not know.
        spans = len(oracle.cost(machines, names)) // 2 + 1
        usable = [m._replace(slots=int(problem.parts[0].slots(problem.free)[row])) for row, m in enumerate(machines)]
        assert min(oracle.cost(usable, other)[:spans] for other in allowed) == oracle.cost(usable, names)[:spans]


@settings(max_examples=EXAMPLES)
@given(clusters(most=4), st.lists(kinds, min_size=2, max_size=3), st.data())
def test_unlike_pods_under_rules_are_refused_only_with_proof(machines, distinct, data):
    cluster = Cluster(machines, data)
    members = [*distinct, *data.draw(st.lists(st.sampled_from(distinct), max_size=1))]

    placement = plan(cluster.view, request_of(members))

    possible = any(cluster.allows(members, names) for names in product(cluster.labels, repeat=len(members)))
    event(f"allowed {possible}, found {bool(placement.nodes)}, exact {placement.exact}")
    if placement.nodes:
        assert cluster.allows(members, list(placement.nodes.values()))
        cluster.check_waves(members, placement)
        assert cluster.view.unseated(request_of(members).seats(placement.nodes)) is None
    else:
        assert not (possible and placement.exact)


@settings(max_examples=EXAMPLES)
@given(clusters(most=4), kinds.filter(lambda kind: not kind.affinity), st.integers(1, 3), st.data())
def test_victims_are_enough_for_the_rules_and_none_is_needless(machines, kind, pods, data):
    cluster, members = Cluster(machines, data, running_gpus=1), [kind] * pods
    blockers = [Blocker.of([pod], 0, data.draw(st.integers(1, 3))) for pod in cluster.pods]

    def possible(going):
        staying = [entry for index, entry in enumerate(cluster.there) if index not in going]
        return [
            names
            for names in combinations_with_replacement(cluster.labels, pods)
            if cluster.allows(members, names, staying)
        ]

    clearing = clear_room(Problem(cluster.view, request_of(members)), blockers)

    if clearing is None:
        assert len(kind.spread) > 1 or not possible(range(len(blockers)))
    else:
        assert tuple(sorted(clearing.nodes.values())) in possible(clearing.chosen)
        assert kind.spread or not any(possible(set(clearing.chosen) - {index}) for index in clearing.chosen)
