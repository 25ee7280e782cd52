"""Keeps the docs in step with the code. Run as a module, it rewrites the settings reference."""

import json
import re
import typing

import yaml
from pydantic import BaseModel

from scheduler.gangs.states import TRANSITIONS, State
from scheduler.model import keys
from scheduler.model.reasons import Cause
from scheduler.model.settings import Queue, Settings
from scheduler.runtime.metrics import Metrics
from tests.tools import ROOT

DOCS = ROOT / "docs"
_INTRODUCTION = """# Settings

Settings come from `--config FILE` (YAML) and from `BERTH_*` variables, which win. In a variable, `__` steps into a
section, as in `BERTH_TIMING__BIND_WAIT=60`, and lists and maps are JSON. Times are in seconds. A matrix file is found
relative to the settings file. After changing `timing`, print the scheduler configuration again; the chart does.

| Setting | Default | Meaning |
|---|---|---|
"""


def _rows(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _rows(type(field.default), f"{prefix}{name}.")
            continue
        default = json.dumps(field.default)
        yield f"| `{prefix}{name}` | {f'`{default}`' if len(default) < 60 else 'built in'} | {field.description} |\n"
        if Queue in typing.get_args(field.annotation):
            yield from _rows(Queue, f"{name}.NAME.")


def settings_reference():
    return _INTRODUCTION + "".join(_rows(Settings))


def test_the_settings_reference_is_current():
    assert (DOCS / "settings.md").read_text() == settings_reference(), "run python -m tests.test_docs"


def test_every_metric_cause_and_key_is_documented():
    metrics = [family.name for family in Metrics().registry.collect() if family.name.startswith("berth_")]
    pages = {"operations.md": metrics, "queries.md": list(Cause), "jobs.md": keys.POD_KEYS - {keys.PLAN, keys.NUDGE}}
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


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(settings_reference())
