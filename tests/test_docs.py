"""Keeps the docs in step with the code. Run as a module, it rewrites the settings reference and the chart's schema."""

import json
import re
import typing

import yaml
from pydantic import BaseModel

from scheduler.gangs.states import TRANSITIONS, State
from scheduler.model import keys
from scheduler.model.autoscaling import Pool
from scheduler.model.queues import Booking, GpuBudget, Queue
from scheduler.model.reasons import Cause
from scheduler.model.settings import Settings
from scheduler.runtime.metrics import Metrics
from scheduler.runtime.migration import RETIRED
from tests.tools import ROOT

DOCS, CHART_SCHEMA = ROOT / "docs", ROOT / "deploy/berth/values.schema.json"
_INTRODUCTION = """# Settings

Settings come from `--config FILE` (YAML) and from `BERTH_*` variables, which win. In a variable, `__` steps into a
section, as in `BERTH_TIMING__BIND_WAIT=60`, and lists and maps are JSON. Times are in seconds. A matrix file is found
relative to the settings file. After changing `timing`, print the scheduler configuration again; the chart does.
Queues, bookings, `fair_share`, `urgent_priority` and `prices`
[change with no restart](queues.md#changing-queues-and-bookings).

| Setting | Default | Meaning |
|---|---|---|
"""


def _rows(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _rows(type(field.default), f"{prefix}{name}.")
            continue
        default = json.dumps(field.default, default=str)
        shown = "needed" if field.is_required() else f"`{default}`" if len(default) < 60 else "built in"
        yield f"| `{prefix}{field.alias or name}` | {shown} | {field.description} |\n"
        for entry, place in ((Queue, ".NAME."), (Pool, ".NAME."), (Booking, "[]."), (GpuBudget, ".")):
            if entry in typing.get_args(field.annotation):
                yield from _rows(entry, prefix + name + place)


def settings_reference():
    return _INTRODUCTION + "".join(_rows(Settings))


def test_the_settings_reference_is_current():
    assert (DOCS / "settings.md").read_text() == settings_reference(), "run python -m tests.test_docs"


def _inlined(schema, definitions):
    """Helm's validator knows an older draft, and is given no references, and nothing that only describes."""
    if not isinstance(schema, dict):
        return [_inlined(entry, definitions) for entry in schema] if isinstance(schema, list) else schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {
        key: {name: _inlined(one, definitions) for name, one in value.items()}
        if key == "properties"
        else _inlined(value, definitions)
        for key, value in schema.items()
        if key not in ("$defs", "title", "description", "default", "format")
    }


def chart_schema():
    schema, settings = json.loads(CHART_SCHEMA.read_text()), Settings.model_json_schema()
    schema["properties"]["settings"] = inlined = _inlined(settings, settings["$defs"])
    inlined["properties"]["version"] = {"enum": [1, 2]}
    for name in RETIRED:  # Helm keeps old values across an upgrade, and Berth migrates them.
        section, _, field = name.rpartition(".")
        (inlined["properties"][section] if section else inlined)["properties"][field] = {"deprecated": True}
    return schema


def test_the_charts_schema_follows_the_settings():
    assert json.loads(CHART_SCHEMA.read_text()) == chart_schema(), "run python -m tests.test_docs"


def test_every_metric_cause_and_key_is_documented():
    metrics = [family.name for family in Metrics().registry.collect() if family.name.startswith("berth_")]
    pages = {
        "operations.md": metrics,
        "queries.md": list(Cause),
        "jobs.md": keys.POD_KEYS - {keys.PLAN, keys.NUDGE, keys.DRAIN},
    }
    assert [
        name for page, names in pages.items() for name in names if f"`{name}" not in (DOCS / page).read_text()
    ] == []


def test_the_diagram_has_every_state_and_only_real_moves():
    arrows = re.findall(r"(\w+) --> (\w+)", (DOCS / "architecture.md").read_text())
    moves = [(State[before.upper()], State[after.upper()]) for before, after in arrows]
    assert [(before, after) for before, after in moves if after not in TRANSITIONS[before]] == []
    assert {state for move in moves for state in move} == set(State)


def test_settings_in_the_docs_are_valid():
    blocks = [block for page in DOCS.glob("*.md") for block in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())]
    assert [Settings(**yaml.safe_load(block)) for block in blocks if "apiVersion" not in block]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ], anchor


def _on_one_line(match):
    line = json.dumps(json.loads(match[0]))
    return line if len(line) < 100 else match[0]


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(settings_reference())
    # Short objects and lists stay on one line.
    written = json.dumps(chart_schema(), indent=2)
    for _ in range(3):
        written = re.sub(r"(?m)[\[{]\n(?:.*[^\[{\n]\n)+? *[\]}]", _on_one_line, written)
    CHART_SCHEMA.write_text(written + "\n")
