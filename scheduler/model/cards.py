"""Single GPUs that pods can share, and what a pod asks of them.

Until its cards are chosen, a share is a resource whose name says all that it asks, so it adds up like any other.
Once they are, it is so much of each card's memory, cores and users.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.resources import CARD_PREFIX, SHARE_PREFIX, WHOLE_DEVICES, Resources, total

MOST_CARDS = 16
"""On one node."""
ALL = 100
"""In percent."""
MEASURES = ("memory", "cores", "users")
UNKNOWN_CARDS = CARD_PREFIX + "unknown"
"""The load of a pod that may be on any of its node's cards, so that none is known to have room."""

_NAME = re.compile(SHARE_PREFIX + r"(\d+) GPU \((\d+)( MiB|%), (\d+)(?:% of cores| of its shares)((?:; .*)?)\)", re.S)


class Card(NamedTuple):
    memory: int
    """MiB."""
    cores: int = ALL
    """In percent. Under DRA, the number of its shares."""
    users: int = 10
    model: str = ""
    numa: int = 0
    healthy: bool = True
    cordoned: bool = False
    driver: str = ""
    """Under DRA, where kube-scheduler chooses among the cards. Empty under HAMi, where Berth does."""

    @property
    def usable(self) -> bool:
        return self.healthy and not self.cordoned


class Share(NamedTuple):
    """The same amount of each of so many distinct cards. As it stands, it is one whole card."""

    cards: int = 1
    memory: int = 0
    """MiB. With none, `percent` counts."""
    percent: int = ALL
    cores: int = ALL
    wishes: tuple[tuple[str, str], ...] = ()
    """HAMi's selecting annotations, without their prefix; or the DRA driver."""

    @property
    def name(self) -> str:
        amount = f"{self.memory} MiB" if self.memory else f"{self.percent}%"
        wishes = "".join(f"; {key}={value.replace(';', ',')}" for key, value in self.wishes)
        unit = " of its shares" if self.driver else "% of cores"
        return f"{SHARE_PREFIX}{self.cards} GPU ({amount}, {self.cores}{unit}{wishes})"

    @property
    def driver(self) -> str:
        return dict(self.wishes).get("driver", "")

    @property
    def is_whole(self) -> bool:
        return (self.memory, self.percent, self.cores) == (0, ALL, ALL)

    @property
    def same_numa(self) -> bool:
        return ("numa-bind", "true") in self.wishes

    def memory_of(self, card_memory: int) -> int:
        return self.memory or card_memory * self.percent // ALL

    def widened_for(self, other: "Share") -> "Share | None":
        """The least in whose place either would fit. None where MiB and percent cannot be compared."""
        if bool(self.memory) != bool(other.memory) and (0, ALL) not in (
            (one.memory, one.percent) for one in (self, other)
        ):
            return None
        memory = max(self.memory, other.memory) if self.memory and other.memory else 0
        amounts = memory, max(self.percent, other.percent), max(self.cores, other.cores)
        return Share(max(self.cards, other.cards), *amounts, self.wishes)

    def might_get(self, card: Card) -> bool:
        return self.memory <= card.memory and _admits_model(self.wishes, card.model, card.driver)

    def admits(self, card: Card, uuid: str) -> bool:
        listed = _listed(self.wishes)
        named = uuid in listed.get("use-gpuuuid", (uuid,)) and uuid not in listed.get("nouse-gpuuuid", ())
        return named and _admits_model(self.wishes, card.model, card.driver)


@lru_cache(maxsize=64)
def _listed(wishes: tuple[tuple[str, str], ...]) -> dict[str, frozenset[str]]:
    """Parsed once, since a pod may list thousands of cards, and the cluster has more."""
    words = {key: frozenset(filter(None, map(str.strip, value.split(",")))) for key, value in wishes}
    return {key: listed for key, listed in words.items() if listed}


@lru_cache(maxsize=256)
def _admits_model(wishes: tuple[tuple[str, str], ...], model: str, driver: str) -> bool:
    listed = _listed(wishes)

    def of_type(key: str) -> bool:
        return any(word.upper() in model.upper() for word in listed.get(key, ()))

    return (
        dict(wishes).get("driver", "") == driver
        and (of_type("use-gputype") or "use-gputype" not in listed)
        and not of_type("nouse-gputype")
        and "hami-core" in listed.get("vgpu-mode", ["hami-core"])
    )


WHOLE = Share()


@lru_cache(maxsize=8192)
def share_named(resource: str) -> Share | None:
    if not (found := _NAME.fullmatch(resource)):
        return None
    amounts = (int(found[2]), ALL) if found[3] == " MiB" else (0, int(found[2]))
    wishes = (entry.partition("=") for entry in found[5].split("; ")[1:])
    return Share(int(found[1]), *amounts, int(found[4]), tuple((key, value) for key, _, value in wishes))


@lru_cache(maxsize=8192)
def shares_in(requests: Resources) -> tuple[tuple[Share, int], ...]:
    return tuple((share, count) for name, count in requests if (share := share_named(name)))


def column(card: int, measure: str) -> str:
    return f"{CARD_PREFIX}{card} {measure}"


def size_of_cards(cards: Sequence[Card]) -> dict[str, int]:
    return {column(at, measure): getattr(card, measure) for at, card in enumerate(cards) for measure in MEASURES}


class Slice(NamedTuple):
    """What one container has of one card."""

    uuid: str
    memory: int
    cores: int


class Container(NamedTuple):
    share: Share | None
    first: bool = False
    """It has ended before the others start."""
    fault: str = ""
    """Why what it asks for cannot be given."""


Slices = tuple[tuple[Slice, ...], ...]
"""For each container, the init containers first."""


@lru_cache(maxsize=8192)
def with_cards_named(requests: Resources, load: Resources) -> Resources:
    """With the load on each card in place of the GPUs that were asked for."""
    return total((tuple(one for one in requests if one[0] not in WHOLE_DEVICES and not share_named(one[0])), load))


def concurrent(containers: Sequence[Container]) -> dict[int, Share]:
    """What needs room of its own, by container. An init container shares that of its host, which grows to suit it."""
    rooms = {at: one.share for at, one in enumerate(containers) if one.share and not one.first}
    for at, (share, first, _) in enumerate(containers):
        if share and first:
            host = host_of(containers, at)
            widened = rooms[host].widened_for(share) if host in rooms else None
            rooms[host if widened else at] = widened or share
    return rooms


def host_of(containers: Sequence[Container], at: int) -> int:
    """The next container with a GPU that runs on. The kubelet hands it the devices of an init container.

    Where HAMi's plugin follows the kubelet's choice, that container gets those cards, whatever was booked for it.
    """
    running = (index for index in range(at, len(containers)) if containers[index].share and not containers[index].first)
    return next(running, next(index for index, one in enumerate(containers) if one.share and one.first))
