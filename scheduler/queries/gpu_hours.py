"""GPU time as answers give it, with its cost."""

from collections.abc import Collection, Mapping
from typing import TypedDict

from scheduler.model.prices import cost_of
from scheduler.model.utilisation import Utilisation, total_of
from scheduler.queries.parts import GpuHours


class Figures(TypedDict):
    gpu_hours: float
    measured_gpu_hours: float
    busy_gpu_hours: float
    idle_gpu_hours: float
    cost: float | None
    idle_cost: float | None


def figures(by_model: Collection[tuple[str, Utilisation]], prices: Mapping[str, float], digits: int) -> Figures:
    """From GPU-seconds."""
    total, cost = total_of(used for _, used in by_model), cost_of(by_model, prices) if prices else None
    allocated, measured, busy, idle = (round(seconds / 3600, digits) for seconds in total)
    return {
        "gpu_hours": allocated,
        "measured_gpu_hours": measured,
        "busy_gpu_hours": busy,
        "idle_gpu_hours": idle,
        "cost": round(cost.whole, digits) if cost else None,
        "idle_cost": round(cost.idle, digits) if cost else None,
    }


def known_columns(rows: Collection[GpuHours]) -> dict[str, str]:
    """The fields that say anything of these rows, each with its heading."""
    measured, priced = any(row.measured_gpu_hours for row in rows), any(row.cost is not None for row in rows)
    columns = {
        "measured_gpu_hours": ("Measured", measured),
        "busy_gpu_hours": ("Busy", measured),
        "idle_gpu_hours": ("Idle", measured),
        "cost": ("Cost", priced),
        "idle_cost": ("Idle cost", measured and priced),
    }
    return {name: heading for name, (heading, known) in columns.items() if known}


def cells(row: GpuHours, columns: Collection[str]) -> list[str | None]:
    def cell(name: str) -> str | None:
        value = getattr(row, name)
        if value is None or (name != "cost" and not row.measured_gpu_hours):
            return None
        return f"{value:,.2f}" if name.endswith("cost") else f"{value:,.1f}"

    return list(map(cell, columns))


def sentence(row: GpuHours) -> str:
    """Empty if nothing was measured or priced."""
    said = []
    if row.measured_gpu_hours:
        shares = (f"{hours / row.measured_gpu_hours:.0%}" for hours in (row.busy_gpu_hours, row.idle_gpu_hours))
        said.append(
            "Of the {:,.1f} that were measured, {} were busy and {} idle.".format(row.measured_gpu_hours, *shares)
        )
    if row.cost is not None:
        idle = f", of which {row.idle_cost:,.2f} went on idle GPUs" if row.measured_gpu_hours else ""
        said.append(f"The cost is {row.cost:,.2f}{idle}.")
    return "".join(f" {text}" for text in said)
