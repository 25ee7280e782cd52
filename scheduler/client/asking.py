"""What every way of asking has in common."""

from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from scheduler.queries.parts import Answer
from topology.errors import InputError
from topology.strict import describe

Question = TypeVar("Question", bound=BaseModel)


class Asker(Protocol):
    @property
    def namespace(self) -> str:
        """For a name that is given without one."""

    def ask(self, name: str, question: BaseModel) -> Answer: ...


def question_for(method: str, /, **fields: Any) -> BaseModel:
    from scheduler.queries.catalogue import QUERIES

    return checked(QUERIES[method].question, **fields)


def checked(model: type[Question], /, **fields: Any) -> Question:
    """A field that is None is left out."""
    try:
        return model.model_validate({key: one for key, one in fields.items() if one is not None})
    except ValidationError as error:
        raise InputError(describe(error.errors())) from error
