"""The answers, printing as the CLI does, and as tables in a notebook."""

from html import escape

from scheduler.queries import models, past_jobs
from scheduler.queries.blocks import Block, Line, Table, printable
from scheduler.queries.wording import in_full

_ROWS_SHOWN = 100


class Shown(models.Answer):
    def _blocks(self) -> list[Block]:
        shown: list[Block] = []
        for block in in_full(self):
            if isinstance(block, Line):
                shown.append(Line(printable(("warning: " if block.tone == "warning" else "") + block.text), block.tone))
            elif block.rows:
                shown.append(Table(block.headings, block.rows[:_ROWS_SHOWN]))
                shown += [Line(f"and {more:,} more", "faint")] if (more := len(block.rows) - _ROWS_SHOWN) > 0 else []
        return shown

    def __repr__(self) -> str:
        return "\n".join(one.text if isinstance(one, Line) else "\n".join(one.as_lines()) for one in self._blocks())

    __str__ = __repr__

    def _repr_html_(self) -> str:
        # The class keeps a notebook from typesetting a name that has dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, self._blocks()))}</div>'


def _html(block: Block) -> str:
    def cells(tag: str, texts: list[str]) -> str:
        style = 'style="text-align: left; white-space: pre-wrap"'
        return f"<tr>{''.join(f'<{tag} {style}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    if isinstance(block, Table):
        rows = "".join(cells("td", row) for row in block.cells)
        return f"<table><thead>{cells('th', list(block.headings))}</thead><tbody>{rows}</tbody></table>"
    tag = {"": "span", "faint": "small", "warning": "em"}.get(block.tone, "b")
    return f'<div style="white-space: pre-wrap"><{tag}>{escape(block.text)}</{tag}></div>'


class Placement(Shown, models.PlacementAnswer):
    pass


class Explanation(Shown, models.Explanation):
    pass


class Capacity(Shown, models.CapacityAnswer):
    pass


class Drain(Shown, models.DrainAnswer):
    pass


class Defrag(Shown, models.DefragAnswer):
    pass


class Topology(Shown, models.TopologyAnswer):
    pass


class Queue(Shown, models.QueueAnswer):
    pass


class Quota(Shown, models.QuotaAnswer):
    pass


class Usage(Shown, models.UsageAnswer):
    pass


class History(Shown, past_jobs.HistoryAnswer):
    pass


class Idle(Shown, models.IdleAnswer):
    pass
