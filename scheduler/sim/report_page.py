"""A report as one page, which needs no network and runs no script."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from scheduler.model.text import roughly
from scheduler.queries.gpu_hours import cells, known_columns
from scheduler.sim.report import Report


def as_html(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"roughly": roughly, "count": "{:,.0f}".format, "percent": "{:.0%}".format}
    environment.filters["sentence"] = lambda text: f"{text[:1].upper()}{text[1:]}."
    return environment.get_template("report.html").render(
        report=report, columns=known_columns([report.use]), cells=cells
    )
