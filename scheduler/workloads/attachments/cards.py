"""What a pod asks of HAMi's cards, and which of them it has."""

from msgspec.structs import replace

from scheduler.model import hami
from scheduler.model.cards import UNKNOWN_CARDS, Container, Slice, Slices
from scheduler.model.indexes import Lookup
from scheduler.model.node_cards import CARDS_KIND, REGISTERED, NodeCards
from scheduler.model.pod import Pod, shared
from scheduler.model.resources import NVIDIA_GPU, Resources, resources
from scheduler.model.rules import NodeMask


def with_cards(pod: Pod, lookup: Lookup) -> Pod:
    node = pod.node or (pod.assignment.node if pod.assignment else "")
    found = lookup((CARDS_KIND, "", node)) if node else None
    if isinstance(found, NodeCards) and not found.cards[0].driver:
        pod = replace(pod, on_cards=load_on_cards(pod, found))
    elif pod.node:
        return pod
    shape = pod.shape
    asks_for_part = any(name in hami.UNOFFERED for name, _ in shape.requests)
    if not asks_for_part and (hami.is_plain(pod.containers) or not REGISTERED.read(lookup, "")):
        return pod  # Where there is no HAMi, its annotations mean nothing.
    faults = (NodeMask((), fault) for fault in sorted({one.fault for one in pod.containers if one.fault}))
    constraints = replace(shape.constraints, masks=(*shape.constraints.masks, *faults))
    requests = hami.as_shares(shape.requests, pod.containers)
    return replace(pod, shape=shared(replace(shape, requests=requests, constraints=constraints)))


def load_on_cards(pod: Pod, cards: NodeCards) -> Resources:
    slices = _as_asked((pod.assignment and pod.assignment.slices) or (), pod.containers, cards)
    # HAMi before 2.9 leaves the init containers out of the list.
    first = [one.first and len(slices) == len(pod.containers) for one in pod.containers] + [False] * len(slices)
    running, before = ([one for at, own in enumerate(slices) if first[at] == part for one in own] for part in (0, 1))
    if load := cards.load(running, before):
        return load
    asked = sum(one.share.cards for one in pod.containers if one.share and not one.fault)
    return resources({UNKNOWN_CARDS: 1, NVIDIA_GPU: asked}) if pod.node and asked else ()


def _as_asked(slices: Slices, containers: tuple[Container, ...], cards: NodeCards) -> Slices:
    """The pod's owner can edit the annotation, so no container counts as less than its spec asks.

    Empty where one has fewer cards than it asks for, since the rest could be any.
    """
    listed = containers if len(slices) == len(containers) else [one for one in containers if not one.first]
    memory = dict(zip(cards.ids, (card.memory for card in cards.cards), strict=True))
    raised = list(slices)
    for at, container in enumerate(listed):
        if (share := container.share) is None or container.fault:
            continue
        if at >= len(slices) or len({one.uuid for one in slices[at]}) < share.cards:
            return ()
        raised[at] = tuple(
            Slice(one.uuid, max(one.memory, share.memory_of(memory.get(one.uuid, 0))), max(one.cores, share.cores))
            for one in slices[at]
        )
    return tuple(raised)
