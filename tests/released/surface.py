"""Lists all that users can depend on, one fact to a line. `python -m tests.released.surface` saves it."""

import inspect
import json
import os
import re
import sys
import tempfile
import tomllib
import typing
from pathlib import Path
from unittest import mock

import typer
import yaml
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from pydantic import BaseModel

import berth
import scheduler
from scheduler.api.proto import placement_pb2
from scheduler.cli.main import app
from scheduler.model import keys
from scheduler.model.reasons import Cause
from scheduler.model.settings import Settings
from scheduler.recorder.recorder import Recorder
from scheduler.runtime.config import load_settings
from scheduler.runtime.metrics import Metrics
from scheduler.sim import trace
from tests.builders import node, pod
from tests.tools import ROOT, Berth, run
from tests.topology.matrices import PAIRS
from topology.errors import InputError

LISTING = Path(__file__).with_name("surface.txt")
CHART = ROOT / "deploy/berth"


def paths(value, prefix=""):
    """The path of every key in a JSON value."""
    if isinstance(value, list):
        for entry in value:
            yield from paths(entry, f"{prefix}[]")
    if isinstance(value, dict):
        for key, entry in value.items():
            path = f"{prefix}.{key}".lstrip(".")
            yield path
            yield from paths(entry, path)


def flags():
    berth = typer.main.get_command(app)
    for name, command in {"berth": berth, **berth.commands}.items():
        yield f"command {name}"
        for position, parameter in enumerate(command.params):
            for flag in parameter.opts if parameter.param_type_name == "option" else [f"argument {position}"]:
                yield f"command {name} {flag}"
                if parameter.multiple or parameter.nargs == -1:
                    yield f"command {name} {flag} repeats"
                if parameter.default is not None:
                    yield f"command {name} {flag} defaults to {str(parameter.default)!r}"
                if parameter.envvar:
                    yield f"command {name} {flag} reads {parameter.envvar}"


def runs():
    """Exit codes, and the JSON of the commands that have no route."""
    typed = {"inspect": PAIRS, "doctor": "kind: KubeSchedulerConfiguration"}
    for arguments in (
        "place --demo --pods 1 --gpus 8",
        "place --demo --pods 999 --gpus 8",
        "place --demo",
        "inspect - --json",
        "doctor --demo --json",
        "doctor --demo --scheduler-config /dev/stdin",
        "scheduler-config --json",
        "simulate deploy/examples/trace.csv --nodes 8 --json",
    ):
        words = arguments.split()
        result = run(sys.executable, "-m", "scheduler", *words, check=False, cwd=ROOT, input=typed.get(words[0], ""))
        yield f"python -m scheduler {arguments}: exits {result.returncode}"
        if "--json" in arguments:
            yield from (f"python -m scheduler {arguments}: prints {path}" for path in paths(json.loads(result.stdout)))


def _schema(schema, definitions, path, sent):
    """A caller relies on being able to leave out what is sent, and on finding what is returned."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    for choice in schema.get("anyOf", ()):
        yield from _schema(choice, definitions, path, sent)
    if schema.get("type") not in (None, "object", "array"):
        yield f"{path}: {schema['type']}"
    yield from (f"{path} = {value!r}" for value in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        optional = sent and name not in schema.get("required", ())
        for line in _schema(field, definitions, f"{path}.{name}", sent):
            yield f"{line} (optional)" if optional and not line.endswith("(optional)") else line
    for key, step in (("items", "[]"), ("additionalProperties", "{}")):
        if isinstance(schema.get(key), dict):
            yield from _schema(schema[key], definitions, path + step, sent)


def routes(server):
    described = server.http.get("/openapi.json").json()
    definitions = described["components"]["schemas"]
    for path in ("/", "/docs", "/openapi.json"):
        yield f"GET {path} {server.http.get(path).status_code}"
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                yield from _schema(parameter["schema"], definitions, f"{route} parameter {parameter['name']}", True)
            bodies = {"request": operation.get("requestBody", {})} | operation["responses"]
            for part, body in bodies.items():
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from _schema(schema, definitions, f"{route} {part}", part == "request")
            yield from (f"{route} {status}" for status in operation["responses"])
    yield from (f"cause {cause}" for cause in Cause)


def verbs(server):
    lone = pod("lone", 4)
    victims = {"e2": {"Pods": [{"UID": "u"}], "NumPDBViolations": 0}}
    for verb, request in (
        ("filter", {"Pod": lone, "NodeNames": ["e2"]}),
        ("filter", {"Pod": lone, "Nodes": {"items": [node("absent", 0)]}}),
        ("prioritize", {"Pod": lone, "NodeNames": ["e2"]}),
        ("preempt", {"Pod": lone, "NodeNameToMetaVictims": victims}),
        ("bind", {"PodName": "lone", "PodNamespace": "default", "PodUID": lone["metadata"]["uid"], "Node": "e2"}),
    ):
        reply = server.verbs.post(f"/{verb}", json=request).raise_for_status().json()
        yield from (f"verb {verb}({', '.join(request)}) returns {path}" for path in paths(reply))


def _proto_type(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"map<{', '.join(map(_proto_type, field.message_type.fields))}>"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = field.message_type.full_name if field.message_type else scalar
    return f"repeated {name}" if field.is_repeated else f"optional {name}" if field.containing_oneof else name


def grpc():
    for service in placement_pb2.DESCRIPTOR.services_by_name.values():
        for method in service.methods:
            reply = f"stream {method.output_type.name}" if method.server_streaming else method.output_type.name
            yield f"rpc {method.full_name}({method.input_type.name}) returns {reply}"
    for message in placement_pb2.DESCRIPTOR.message_types_by_name.values():
        yield from (f"message {field.full_name} = {field.number}: {_proto_type(field)}" for field in message.fields)


def _is_read(variable):
    unset = load_settings(None)
    with mock.patch.dict(os.environ, {variable: "[not a value"}):
        try:
            return load_settings(None) != unset
        except InputError as error:
            return "unknown" not in str(error)


def settings(model=Settings, prefix=""):
    for name, field in model.model_fields.items():
        path = prefix + name
        yield f"setting {path}"
        if isinstance(field.default, BaseModel):
            yield from settings(type(field.default), f"{path}.")
            continue
        if isinstance(field.default, dict) and field.default:
            yield from (f"setting {path}.{key} defaults to {json.dumps(value)}" for key, value in field.default.items())
        elif not field.is_required():
            yield f"setting {path} defaults to {json.dumps(field.default)}"
        for argument in typing.get_args(field.annotation):
            if typing.get_origin(field.annotation) is typing.Literal:
                yield f"setting {path} may be {argument}"
            elif isinstance(argument, type) and issubclass(argument, BaseModel):
                yield from settings(argument, f"{path}.*.")
        if "*" not in path and _is_read(variable := f"BERTH_{path.replace('.', '__').upper()}"):
            yield f"variable {variable}"


def named_in_source():
    source = "".join(
        file.read_text() for package in (scheduler, berth) for file in Path(package.__file__).parent.rglob("*.py")
    )
    yield from (f"variable {name}" for name in sorted(set(re.findall(r'"(BERTH_[A-Z_]+)"', source))))
    yield from (f"key {name}" for name in sorted(set(re.findall(r'"([a-z.]*berth\.dev/[\w-]+)"', source))))


def object_keys():
    yield from (f"key {value}" for name, value in vars(keys).items() if name.isupper() and isinstance(value, str))


def metrics():
    # A metric shows its labels only once it has a sample, so they are read from the collectors.
    registries = Metrics().registry, Recorder(None, Settings()).registry
    for collector in (collector for registry in registries for collector in registry._collector_to_names):
        for family in collector.collect():
            if family.name.startswith("berth_"):
                yield f"metric {family.name}: {family.type}"
                yield from (f"metric {family.name} has the label {label}" for label in collector._labelnames)


def python_api():
    yield from (f"python berth.{name}" for name in berth.__all__)
    methods = {f"Cluster.{name}": value for name, value in vars(berth.Cluster).items() if not name.startswith("_")}
    for name, function in ({name: getattr(berth, name) for name in ("connect", "load")} | methods).items():
        for at, parameter in enumerate(inspect.signature(function).parameters.values()):
            how = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {at}"
            yield f"python berth.{name} takes {parameter.name} {how}"


def chart_values():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    yield from (f"chart value {path}" for path in paths(values))


def programs():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    yield from (f"program {name}" for name in scripts)


def alerts():
    yield from (f"alert {name}" for name in re.findall(r"alert: (\w+)", (CHART / "files/alerts.yaml").read_text()))


def trace_columns():
    for spellings in (trace._COLUMNS | trace._EXTRA_COLUMNS).values():
        yield from (f"trace column {name}" for name in spellings.split())


def surface(folder):
    with Berth(folder, "--demo") as server:
        served = [*routes(server.ready()), *verbs(server)]
    parts = flags(), runs(), served, grpc(), settings(), object_keys(), named_in_source(), metrics(), chart_values()
    parts += python_api(), programs(), alerts(), trace_columns()
    return list(dict.fromkeys(line for part in parts for line in part))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = surface(Path(scratch))
    for gone in sorted(set(LISTING.read_text().splitlines()).difference(lines)):
        print(f"gone, so CHANGELOG.md needs an upgrade step: {gone}")
    LISTING.write_text("".join(f"{line}\n" for line in lines))
