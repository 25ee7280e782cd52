"""Finds what the files of a package define, so that a new controller or convention needs no entry in a list."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TypeVar

Entry = TypeVar("Entry")


def defined_in(package: str, kind: type[Entry]) -> tuple[Entry, ...]:
    """The module-level values of a type, in the order of their files' names."""
    modules = [import_module(f"{package}.{found.name}") for found in iter_modules(import_module(package).__path__)]
    return tuple(dict.fromkeys(value for one in modules for value in vars(one).values() if isinstance(value, kind)))
