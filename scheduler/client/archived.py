"""Answers about the past straight from the database, with no cluster and no engine."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import BaseModel

from scheduler.client.asking import Asker
from scheduler.model.history import Past
from scheduler.queries.history import Archive, history
from scheduler.queries.parts import Answer
from scheduler.queries.past_jobs import HistoryAnswer, HistoryQuery
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.model.settings import Settings


class Archived:
    namespace = "default"

    def __init__(self, past: Past, settings: "Settings | None" = None) -> None:
        self._past, self._tree, self._prices = (
            past,
            settings.tree if settings else None,
            settings.prices if settings else {},
        )

    def ask(self, name: str, question: BaseModel) -> Answer:
        archive = Archive(self._past, time.time(), self._tree, prices=self._prices)
        if isinstance(question, HistoryQuery):
            return history(archive, question)
        from scheduler.queries.models import UsageQuery
        from scheduler.queries.usage import usage

        if not isinstance(question, UsageQuery):
            raise InputError("a history database answers only history and usage; name a cluster for the rest")
        return usage(archive, {}, 0, question)


def every_page(asker: Asker, question: HistoryQuery) -> Iterator[HistoryAnswer]:
    """Each is asked for only as it is needed."""
    while True:
        answer = asker.ask("History", question)
        assert isinstance(answer, HistoryAnswer)
        yield answer
        if answer.next is None:
            return
        question = question.model_copy(update={"before": answer.next, "since": answer.since})
