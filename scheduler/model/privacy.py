"""Takes other teams' job names out of a text. Every message names a job or a pod as NAMESPACE/NAME."""

import re
from collections.abc import Callable

from scheduler.model.text import counted

_NAME = r"[a-z0-9][a-z0-9-]*/[A-Za-z0-9](?:[A-Za-z0-9._#-]*[A-Za-z0-9])?"
_LIST = re.compile(rf"(?<![\w./-])(?P<names>{_NAME}(?:, {_NAME})*)(?: and (?P<more>[0-9][0-9,]*) more)?")


def concealed(text: str, is_hidden: Callable[[str], bool]) -> str:
    """The names of hidden namespaces become a count. `is_hidden` must be false for a word that is no namespace."""

    def cut(found: re.Match[str]) -> str:
        names = found["names"].split(", ")
        shown = [name for name in names if not is_hidden(name.partition("/")[0])]
        if len(shown) == len(names):
            return found[0]
        left_out = len(names) - len(shown) + int((found["more"] or "0").replace(",", ""))
        if shown:
            return f"{', '.join(shown)} and {left_out:,} more"
        return "another team's workload" if left_out == 1 else f"{counted(left_out, 'workload')} of other teams"

    return _LIST.sub(cut, text) if "/" in text else text
