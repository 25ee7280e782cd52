"""Who holds a Kubernetes token, and what they may list. The API server says both, and is believed for a short time."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from time import monotonic
from typing import NamedTuple
from weakref import WeakValueDictionary

from aiolimiter import AsyncLimiter
from cachetools import LRUCache, TTLCache

from scheduler.kube.kinds import NODES, PODS
from scheduler.kube.reviews import Reviews, User
from scheduler.queries.sight import EVERYTHING, Sight
from scheduler.runtime.questions import Busy

_TOKENS_KEPT = 4096
_LONGEST_TOKEN = 16384
_NEW_TOKENS_A_SECOND, _NEW_TOKENS_FROM_ONE_ADDRESS = 50, 10
_NAMESPACES_AT_ONCE = 4
_TURN_SECONDS = 10
_REFUSALS_RENEWED_A_SECOND = 20
"""For each caller. Where there are many namespaces, a refusal is therefore believed for longer than a grant."""


class Caller(NamedTuple):
    sight: Sight
    user: User | None = None
    """None for the shared token, and where none is needed."""


OPERATOR = Caller(EVERYTHING)


class _Known(NamedTuple):
    caller: Caller
    refused: frozenset[str]
    refused_at: float


class Callers:
    """A flood of bad tokens costs the API server a bounded number of reviews, and delays only tokens that are new."""

    def __init__(self, reviews: Reviews, namespaces: Callable[[], Awaitable[Collection[str]]], seconds: float) -> None:
        self._reviews, self._namespaces, self._seconds = reviews, namespaces, seconds
        # All of these are by the token's digest.
        self._fresh: TTLCache[bytes, Caller] = TTLCache(_TOKENS_KEPT, seconds)
        self._bad: TTLCache[bytes, None] = TTLCache(_TOKENS_KEPT, seconds)
        self._known = LRUCache[bytes, _Known](_TOKENS_KEPT)
        self._under_way: dict[bytes, asyncio.Task[Caller | None]] = {}
        self._new_tokens = AsyncLimiter(_NEW_TOKENS_A_SECOND, 1)
        self._new_tokens_from = LRUCache[str, AsyncLimiter](_TOKENS_KEPT)
        self._turns = WeakValueDictionary[str, asyncio.Lock]()

    async def holder_of(self, token: str, address: str) -> Caller | None:
        """None if Kubernetes does not know the token. Raises ApiError if it cannot be asked, and Busy in a flood."""
        if not (0 < len(token) <= _LONGEST_TOKEN and token.isascii() and token.isprintable()):
            return None
        digest = hashlib.sha256(token.encode()).digest()
        if (caller := self._fresh.get(digest)) or digest in self._bad:
            return caller
        if digest not in self._under_way and digest not in self._known:
            await self._count_new_token(address)
        if digest not in self._under_way:
            self._under_way[digest] = asyncio.create_task(self._review(token, digest))
            self._under_way[digest].add_done_callback(partial(self._reviewed, digest))
        return await asyncio.shield(self._under_way[digest])

    async def _count_new_token(self, address: str) -> None:
        if address not in self._new_tokens_from:
            self._new_tokens_from[address] = AsyncLimiter(_NEW_TOKENS_FROM_ONE_ADDRESS, 1)
        limits = self._new_tokens_from[address], self._new_tokens
        if not all(limit.has_capacity() for limit in limits):
            raise Busy("too many new tokens are being checked; try again shortly")
        for limit in limits:
            await limit.acquire()

    def _reviewed(self, digest: bytes, review: asyncio.Task[Caller | None]) -> None:
        del self._under_way[digest]
        if not review.cancelled():
            review.exception()  # Whoever asked may have gone, and asyncio would log that nobody looked.

    async def _review(self, token: str, digest: bytes) -> Caller | None:
        if (user := await self._reviews.user_of(token)) is None:
            self._known.pop(digest, None)
            self._bad[digest] = None
            return None
        # An editor can make any number of good tokens, so those of one namespace take turns.
        turn = self._turns.setdefault(user.namespace or user.username, asyncio.Lock())
        try:
            await asyncio.wait_for(turn.acquire(), _TURN_SECONDS)
        except TimeoutError:
            raise Busy("too many of this team's tokens are being checked; try again shortly") from None
        try:
            known = await self._rights(user, self._known.get(digest))
        finally:
            turn.release()
        self._known[digest], self._fresh[digest] = known, known.caller
        return known.caller

    async def _rights(self, user: User, before: _Known | None) -> _Known:
        everywhere, nodes = await asyncio.gather(*(self._reviews.may_list(user, kind) for kind in (PODS, NODES)))
        if everywhere:
            return _Known(Caller(Sight(None, nodes), user), frozenset(), monotonic())
        every = frozenset(await self._namespaces())
        refused, refused_at = frozenset[str](), monotonic()
        if before and refused_at < before.refused_at + max(self._seconds, len(every) / _REFUSALS_RENEWED_A_SECOND):
            refused, refused_at = before.refused, before.refused_at
        unasked, allowed = sorted(every - refused), set[str]()
        for first in range(0, len(unasked), _NAMESPACES_AT_ONCE):
            batch = unasked[first : first + _NAMESPACES_AT_ONCE]
            verdicts = await asyncio.gather(*(self._reviews.may_list(user, PODS, namespace) for namespace in batch))
            allowed.update(namespace for namespace, verdict in zip(batch, verdicts, strict=True) if verdict)
        return _Known(Caller(Sight(frozenset(allowed), nodes), user), every - allowed, refused_at)
