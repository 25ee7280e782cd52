"""The base of every model that users fill in: a misspelt field is refused by name, with the valid ones."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(data, dict) and (unknown := [name for name in data if name not in valid]):
            raise ValueError(f"unknown field {str(unknown[0])[:80]!r}; the valid ones are {', '.join(valid)}")
        return data


def describe(errors: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's errors as one line, without the values, which may be secret or huge."""
    lines = []
    for error in list(errors)[:5]:
        where = ".".join(str(part)[:80] for part in error["loc"] if part not in ("body", "query"))
        problem = error["msg"].removeprefix("Value error, ")
        lines.append(f"{where}: {problem}" if where else problem)
    return "; ".join(lines)
