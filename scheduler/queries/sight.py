"""What Kubernetes would let a caller list."""

from dataclasses import dataclass

from topology.errors import InputError


class Forbidden(InputError):
    """The question is about something that the caller may not list, whether or not that exists."""


@dataclass(frozen=True)
class Sight:
    namespaces: frozenset[str] | None
    """Those whose pods it may list. None is all of them."""
    nodes: bool

    def sees(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def sees_job(self, full_name: str) -> bool:
        return self.sees(full_name.partition("/")[0])

    def require(self, namespace: str) -> None:
        if not self.sees(namespace):
            raise Forbidden(f"you may not list pods in the namespace {namespace[:80]!r}")

    @property
    def home(self) -> str:
        """The namespace for an object that names none."""
        return "default" if self.sees("default") else min(self.namespaces or ["default"])


EVERYTHING = Sight(None, nodes=True)
