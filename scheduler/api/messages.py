"""An answer as a protobuf message."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message

from scheduler.queries.models import Answer

_LEAST, _MOST = -(1 << 31), (1 << 31) - 1


def to_message(answer: Answer, reply: type[Message]) -> Message:
    """A number that an int32 field cannot hold is sent as the nearest that it can, with a warning.

    Wider fields would change the types in every client's generated code.
    """
    clamped: set[str] = set()

    def fit(value: Any, field: Any) -> Any:
        inner = field.message_type
        if isinstance(value, list):
            return [fit(entry, field) for entry in value]
        if inner and inner.GetOptions().map_entry:
            return {key: fit(entry, inner.fields_by_name["value"]) for key, entry in value.items()}
        if inner:
            return fit_fields(value, inner)
        if field.type == FieldDescriptor.TYPE_INT32 and not _LEAST <= value <= _MOST:
            clamped.add(field.full_name)
            return _LEAST if value < 0 else _MOST
        return value

    def fit_fields(values: dict[str, Any], message: Any) -> dict[str, Any]:
        fields = message.fields_by_name
        return {name: value if isinstance(value, str) else fit(value, fields[name]) for name, value in values.items()}

    fitted = fit_fields(answer.model_dump(exclude_none=True), reply.DESCRIPTOR)
    fitted["warnings"] += [
        f"{name} is capped at 32 bits; the HTTP API has the whole number" for name in sorted(clamped)
    ]
    return ParseDict(fitted, reply())
