"""Will it fit, where, why not, and what would make it fit."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from scheduler.analysis.remedies import preemption
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import Verdict, judge
from scheduler.gangs.arrangement import Arrangement
from scheduler.gangs.demand import Demand
from scheduler.model import hami
from scheduler.model.cards import shares_in
from scheduler.model.gpu_models import key_matches, model_name
from scheduler.model.groups import Segments, parse_segments
from scheduler.model.objects import Terms
from scheduler.model.pod import Constraints, Shape
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.request import Request, segment_base
from scheduler.model.resources import NVIDIA_GPU, PODS, device_of, device_taint, parse_amounts, resources
from scheduler.model.selectors import NODE_NAME, AnyOf, Requirement, Toleration, equalities
from scheduler.model.text import listed
from scheduler.placement.compromises import compromises
from scheduler.placement.fleet import Fleet
from scheduler.placement.kernels.links import LINK_WEIGHT
from scheduler.placement.penalties import link_grades
from scheduler.placement.view import View
from scheduler.queries.facts import Facts
from scheduler.queries.models import Assignment, Bottleneck, PlacementAnswer, PlacementQuery, RemedyAnswer, RoleQuery
from topology.errors import InputError
from topology.layout import LINKS, SLOWEST
from topology.network import CLUSTER
from topology.schemes import NODE, NVLINK

ADMISSION = "admission and ResourceQuotas"
"""What a pod that does not exist yet has still to pass."""


def place(facts: Facts, query: PlacementQuery) -> PlacementAnswer:
    snapshot = facts.snapshot
    queue = query.queue or ("" if query.priority is None else DEFAULT_QUEUE)
    if queue:
        snapshot.settings.tree.within(queue)
    request = request_of(query, snapshot.view.fleet)
    demand = Demand(request, {}, queue, query.priority or 0, snapshot.now)
    verdict = with_preemption(snapshot, demand, judge(snapshot, demand)) if queue else judge(snapshot, demand)
    warnings = compromises(snapshot.view.fleet, demand.request.seats(verdict.placement.nodes or {}))
    found = answer(facts, verdict, demand.request.shapes(), warnings)
    if snapshot.view.occupancy.repels:
        found.not_checked.append("other pods' anti-affinity, which needs a manifest's namespace and labels")
    return found


def with_preemption(snapshot: Snapshot, demand: Demand, verdict: Verdict) -> Verdict:
    remedy = preemption(snapshot, demand) if verdict.reason else None
    return replace(verdict, remedies=[remedy, *verdict.remedies]) if remedy else verdict


def _of_model(fleet: Fleet, model: str) -> AnyOf:
    products = {node.product for node in fleet.nodes if node and node.product}
    if not (wanted := {product for product in products if key_matches(model_name(model), model_name(product))}):
        raise InputError(f"no node has the GPU model {model}; there are {listed(products, 10) or 'none'}")
    names = tuple(node.name for node in fleet.nodes if node and node.product in wanted)
    return ((Requirement(NODE_NAME, "In", names),),)


def request_of(query: PlacementQuery, fleet: Fleet) -> Request:
    of_model = (_of_model(fleet, query.gpu_model),) if query.gpu_model else ()
    roles = query.roles or [RoleQuery(pods=query.pods or 1, gpus_per_pod=query.gpus_per_pod, resources=query.resources)]
    shapes: dict[int, Shape] = {}
    for role in roles:
        device = role.gpu_resource or query.gpu_resource or fleet.main_device
        amounts = parse_amounts(role.resources) | {PODS: 1} | ({device: role.gpus_per_pod} if role.gpus_per_pod else {})
        selector, requests = query.node_selector | role.node_selector, resources(amounts)
        tolerations = [Toleration(**entry.model_dump()) for entry in (*query.tolerations, *role.tolerations)]
        if any(amounts.get(name) for name in hami.PARTS):
            container = hami.container_of({NVIDIA_GPU: 1} | amounts)
            if container.fault:
                raise InputError(container.fault)
            requests = hami.as_shares(requests, (container,))
        if key := device_taint(requests):
            tolerations.append(Toleration(key, "Exists", effect="NoSchedule"))
        required = (((equalities(selector),),) if selector else ()) + (of_model if device_of(requests) else ())
        shape = Shape(requests, Constraints(required, (), tuple(tolerations)))
        shapes |= dict.fromkeys(range(len(shapes), len(shapes) + role.pods), shape)

    layers = parse_segments("segments", query.segments)
    if query.segment_size:
        layers = (Segments(query.segment_size, query.segment_level or ""),)
    base = segment_base(shapes, layers[0].size if layers else 1, has_leader=len(roles) > 1 and roles[0].pods == 1)
    return Arrangement(Terms(required=query.required or "", segments=layers), shapes, base, {}, {}).request(shapes)


def answer(
    facts: Facts, verdict: Verdict, shapes: Mapping[int, Shape], warnings: Iterable[str] = (), *, admitted: bool = False
) -> PlacementAnswer:
    nodes, fleet = verdict.placement.nodes or {}, facts.snapshot.view.fleet
    unchecked = sorted({what for shape in set(shapes.values()) for what in shape.not_checked})
    rows = fleet.rows_of(nodes.values())
    spans = fleet.fabric.spans(rows) if nodes else {}
    return PlacementAnswer(
        fits=bool(nodes),
        exact=verdict.placement.exact,
        assignments=[Assignment(rank=rank, node=nodes[rank]) for rank in sorted(nodes)],
        spans=spans,
        missing_levels=[level for level in spans if not fleet.fabric.labelled(level)[rows].any()],
        reason=verdict.reason.text if verdict.reason else "",
        cause=verdict.reason.cause if verdict.reason else "",
        remedies=[RemedyAnswer(**asdict(remedy)) for remedy in verdict.remedies],
        bottleneck=bottleneck(verdict.view, nodes, shapes) if verdict.view and nodes else None,
        **facts.provenance(unchecked if admitted else [*unchecked, ADMISSION], warnings),
    )


def bottleneck(view: View, nodes: Mapping[int, str], shapes: Mapping[int, Shape]) -> Bottleneck | None:
    fleet = view.fleet
    seats = Counter(
        (fleet.rows[node], shapes[rank])
        for rank, node in nodes.items()
        if node in fleet.rows and rank in shapes and shapes[rank].gpus
    )
    if not seats:
        return None
    rows = {row for row, _ in seats}
    layouts = {row: fleet.node(row).layout for row in rows}

    def slowest(seated: Iterable[tuple[int, Shape]]) -> str:
        several = [(row, shape) for row, shape in seated if shape.gpus > 1]
        if any(layouts[row] is None for row, _ in several):
            return "unknown"
        grades = {shape: link_grades(view, shape, networked=False) for shape in {shape for _, shape in several}}
        return (
            LINKS[min(max(grades[shape][row] for row, shape in several) // LINK_WEIGHT, SLOWEST)] if several else "none"
        )

    inside, spans = slowest(seats), fleet.fabric.spans(rows)
    if spans[NODE] == 1:
        (row, shape), gpus = next(iter(seats)), sum(shape.gpus * count for (_, shape), count in seats.items())
        device, shared = device_of(shape.requests), shares_in(shape.requests)
        link = slowest([(row, Shape(((device[0], gpus),)))]) if device and not shared else inside
    else:
        link = next((level for level in reversed(spans) if spans[level] == 1), CLUSTER)
        link = LINKS[0] if link == NVLINK else link
    caveats = {layout.caveat for layout in layouts.values() if layout and any(shape.gpus > 1 for _, shape in seats)}
    return Bottleneck(
        link=link,
        inside_node=inside,
        sources=sorted({layout.source if layout else "none" for layout in layouts.values()}),
        caveat=max(caveats, default=""),
        cards="chosen" if all(fleet.node(row).chooses_cards for row in rows) else "predicted",
    )
