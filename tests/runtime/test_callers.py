"""What tokens cost the API server. tests/e2e/test_callers.py has the real one's verdicts."""

import asyncio

import pytest

from scheduler.kube.client import ApiError
from scheduler.kube.kinds import PODS
from scheduler.kube.reviews import User
from scheduler.queries.sight import EVERYTHING, Sight
from scheduler.runtime import callers as module
from scheduler.runtime.callers import Callers
from scheduler.runtime.questions import Busy
from tests.runtime.demo import demo_service

HOUR = 3600


class Reviews:
    def __init__(self):
        self.tokens, self.namespaces, self.granted, self.away = [], [], {"red"}, False

    async def user_of(self, token):
        self.tokens.append(token)
        if self.away:
            raise ApiError(0, "away")
        return User(token) if token.startswith("good") else None

    async def may_list(self, user, kind, namespace=""):
        self.namespaces += filter(None, [namespace])
        return kind is PODS and namespace in self.granted


def callers_of(reviews, namespaces=("red", "blue")):
    async def known():
        return namespaces

    return Callers(reviews, known, HOUR)


def expire(callers):
    callers._fresh.clear()


@pytest.fixture
def still_limits(monkeypatch):
    """They do not refill while a test runs."""
    limiter = module.AsyncLimiter
    monkeypatch.setattr(module, "AsyncLimiter", lambda most, _: limiter(most, 1000 * HOUR))


def test_a_token_is_reviewed_once_however_many_ask():
    async def scenario():
        callers = callers_of(reviews := Reviews())
        for _ in range(2):
            found = await asyncio.gather(*(callers.holder_of(token, "a") for token in ["good", "bad", "\n", ""] * 30))
        assert [one and one.sight for one in found[:4]] == [Sight(frozenset({"red"}), nodes=False), None, None, None]
        assert reviews.tokens == ["good", "bad"]

    asyncio.run(scenario())


def test_a_flood_of_bad_tokens_costs_few_reviews_and_shuts_out_nobody_who_is_known(still_limits):
    async def flood(callers, address):
        tries = (callers.holder_of(f"bad-{address(n)}-{n}", address(n)) for n in range(1000))
        assert {type(one) for one in await asyncio.gather(*tries, return_exceptions=True)} == {Busy, type(None)}

    async def scenario():
        callers = callers_of(reviews := Reviews())
        await flood(callers, lambda _: "flooder")
        assert len(reviews.tokens) == 10
        assert await callers.holder_of("good", "elsewhere")
        await flood(callers, str)
        assert len(reviews.tokens) == 50
        expire(callers)
        assert await callers.holder_of("good", "flooder")

    asyncio.run(scenario())


def test_an_expired_verdict_is_not_used_while_the_api_server_is_away_and_a_grant_is_checked_again():
    async def scenario():
        callers = callers_of(reviews := Reviews(), ["red", *(f"team-{n}" for n in range(500))])
        await callers.holder_of("good", "a")
        expire(callers)
        reviews.away = True
        with pytest.raises(ApiError):
            await callers.holder_of("good", "a")
        reviews.away, reviews.granted, reviews.namespaces = False, set(), []
        assert (await callers.holder_of("good", "a")).sight.namespaces == set()
        assert reviews.namespaces == ["red"]

    asyncio.run(scenario())


def test_one_teams_questions_leave_room_for_others():
    async def scenario():
        service, red = demo_service(max_concurrent_queries=2), Sight(frozenset({"red"}), nodes=False)
        service.status("kernels", "")
        asking = [service.ask(lambda _: "red", red) for _ in range(20)] + [service.ask(lambda _: "all", EVERYTHING)]
        assert await asyncio.gather(*asking) == ["red"] * 20 + ["all"]
        await service.stop()

    asyncio.run(scenario())
