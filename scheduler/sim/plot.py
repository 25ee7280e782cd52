"""Draws replay outcomes side by side."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from scheduler.sim.outcome import Outcome


def _hours(measure: str) -> Callable[[Outcome], float]:
    return lambda outcome: getattr(outcome.delay_seconds, measure, 0) / 3600


_PANELS: dict[str, Callable[[Outcome], float]] = {
    "Mean delay (hours)": _hours("mean"),
    "Delay by GPU (hours)": _hours("by_gpu"),
    "Longest delay (hours)": _hours("longest"),
    "GPU allocation (%)": lambda outcome: 100 * outcome.allocation,
}


def draw(scenarios: Mapping[str, Sequence[Outcome]], file: Path) -> None:
    """One row of panels for each scenario."""
    tallest = max(map(len, scenarios.values()))
    figure = Figure(figsize=(12, (1.1 + 0.27 * tallest) * len(scenarios)), layout="constrained")
    for row, (title, outcomes) in zip(
        figure.subfigures(len(scenarios), squeeze=False).flat, scenarios.items(), strict=True
    ):
        row.suptitle(title, parse_math=False)
        names = [
            f"{outcome.policy} (re-implemented)" if outcome.reimplementation else outcome.policy for outcome in outcomes
        ]
        colours = ["#9aa4b2" if outcome.reimplementation else "#0a5bd3" for outcome in outcomes]
        for axes, (heading, value) in zip(row.subplots(1, len(_PANELS), sharey=True), _PANELS.items(), strict=True):
            axes.bar_label(
                axes.barh(names, [value(outcome) for outcome in outcomes], color=colours), fmt="%.1f", padding=3
            )
            axes.set_title(heading, fontsize=10)
            axes.set(xticks=[], xmargin=0.2, ylim=(len(names) - 0.5, -0.5))
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=110)
