"""Takes other teams' job names out of a text. Every message names a job or a pod as NAMESPACE/NAME."""

import re
from collections.abc import Callable

from scheduler.model.text import counted

# A gang's name may come from an annotation, so it runs up to the sentence's own punctuation.
_NAME = r"""[a-z0-9][a-z0-9-]*/[^\s,;()]*[^\s,;().:'"`]"""
_LIST = re.compile(rf"(?<![\w./-])(?P<names>{_NAME}(?:, {_NAME})*)(?: and (?P<more>[0-9](?:,?[0-9])*) more)?")
_QUOTATION = re.compile(r": [^;]*")


def of_other_teams(count: int) -> str:
    return "another team's workload" if count == 1 else f"{counted(count, 'workload')} of other teams"


def namespaces_named(text: str) -> set[str]:
    """With any other word that stands before a slash."""
    return {name.partition("/")[0] for found in _LIST.finditer(text) for name in found["names"].split(", ")}


def concealed(text: str, is_hidden: Callable[[str], bool]) -> str:
    """The names of hidden namespaces become a count. `is_hidden` must be false for a word that is no namespace.

    What follows such a name and a colon goes too, up to the next semicolon. It quotes the API server or the object,
    which give names in forms of their own.
    """
    parts, done = list[str](), 0
    while "/" in text and (found := _LIST.search(text, done)):
        names = found["names"].split(", ")
        shown = [name for name in names if not is_hidden(name.partition("/")[0])]
        if len(shown) == len(names):
            parts.append(text[done : found.end()])
            done = found.end()
            continue
        left_out = len(names) - len(shown) + int((found["more"] or "0").replace(",", ""))
        count = f"{', '.join(shown)} and {left_out:,} more" if shown else of_other_teams(left_out)
        parts += [text[done : found.start()], count]
        done = (_QUOTATION.match(text, found.end()) or found).end()
    return "".join([*parts, text[done:]])
