"""The questions are written once, as models. HTTP is made from them, and the other three are held to them."""

import inspect
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from google.protobuf.descriptor import FieldDescriptor
from pydantic import BaseModel
from typer.main import get_command

import berth
from scheduler.api.answering import SERVICE
from scheduler.cli.main import app
from scheduler.queries.catalogue import QUERIES

SCALARS = {
    FieldDescriptor.CPPTYPE_STRING: str,
    FieldDescriptor.CPPTYPE_BOOL: bool,
    FieldDescriptor.CPPTYPE_DOUBLE: float,
    FieldDescriptor.CPPTYPE_INT32: int,
    FieldDescriptor.CPPTYPE_INT64: int,
}


def alternatives(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [one for argument in arguments if argument is not NoneType for one in alternatives(argument)]
    is_choice = origin is Literal or (isinstance(annotation, type) and issubclass(annotation, Enum))
    return [str if is_choice else annotation]


def differences(model, message, seen):
    if (model, message) in seen:
        return
    seen.add((model, message))
    own = {one.alias or one.serialization_alias or name: one.annotation for name, one in model.model_fields.items()}
    for name in sorted(own.keys() ^ message.fields_by_name.keys()):
        yield f"only one of {model.__name__} and {message.name} has {name}"
    for name in sorted(own.keys() & message.fields_by_name.keys()):
        field, written = message.fields_by_name[name], alternatives(own[name])
        is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
        if field.is_repeated:
            if get_origin(written[0]) not in ((dict,) if is_map else (list, tuple)):
                yield f"{field.full_name} is repeated, and {model.__name__} has {written[0]}"
                continue
            written = alternatives(get_args(written[0])[is_map])
        field = field.message_type.fields_by_name["value"] if is_map else field
        if field.message_type and issubclass(written[0], BaseModel):
            yield from differences(written[0], field.message_type, seen)
        elif SCALARS.get(field.cpp_type) not in written:
            yield f"{field.full_name} is no {written[0]}"


@pytest.mark.parametrize("name", QUERIES)
def test_the_proto_has_the_same_fields_and_types(name):
    query, method = QUERIES[name], SERVICE.methods_by_name[name]
    assert list(differences(query.question, method.input_type, set())) == []
    assert list(differences(query.answer, method.output_type, set())) == []


def test_a_field_that_is_missing_or_of_another_type_is_found():
    class Drifted(BaseModel):
        name: int

    assert len(list(differences(Drifted, SERVICE.methods_by_name["Explain"].input_type, set()))) == 2


def fields_of(name):
    """Where a job is named, its namespace may be part of the name. Only the report asks for history's nodes."""
    fields = set(QUERIES[name].question.model_fields) - ({"nodes"} if name == "History" else set())
    return fields - {"namespace"} if "name" in fields else fields


ASKED_BY_PEOPLE = sorted(QUERIES.keys() - {"Gangs"})
"""Gangs is a part of Queue."""


@pytest.mark.parametrize("name", ASKED_BY_PEOPLE)
def test_python_takes_every_field(name):
    method = getattr(berth.Cluster, {"PlaceManifest": "place_manifest"}.get(name, name.lower()))
    taken = set(inspect.signature(method).parameters) - {"self"}
    assert fields_of(name) <= taken <= set(QUERIES[name].question.model_fields)


OPTION_FOR = {
    "gpus_per_pod": "gpus",
    "resources": "resource",
    "node_selector": "selector",
    "tolerations": "tolerate",
    "manifest": "files",
    "roles": "files",
}


@pytest.mark.parametrize("name", ASKED_BY_PEOPLE)
def test_the_command_line_takes_every_field(name):
    command = get_command(app).commands[name.removesuffix("Manifest").lower()]
    taken = {"name" if one.name == "job" else one.name for one in command.params}
    assert {OPTION_FOR.get(field, field) for field in fields_of(name)} <= taken
