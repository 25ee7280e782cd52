"""Options that several commands share."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

_CLUSTER = "Cluster"

Snapshots = Annotated[
    list[Path] | None,
    typer.Option(
        "--snapshot", metavar="FILE", help="A dump; repeat for several, - for standard input.", rich_help_panel=_CLUSTER
    ),
]
Demo = Annotated[bool, typer.Option("--demo", help="A built-in sample cluster.", rich_help_panel=_CLUSTER)]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="Defaults as for kubectl, or in-cluster.", rich_help_panel=_CLUSTER)
]
KubeContext = Annotated[
    str | None, typer.Option("--context", help="A context of the kubeconfig.", rich_help_panel=_CLUSTER)
]
Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Settings, in YAML.")]
Server = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Ask a running Berth. Default: $BERTH_SERVER.", rich_help_panel=_CLUSTER),
]
TokenFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--token-file",
        metavar="[NAME=]FILE",
        envvar="BERTH_TOKEN_FILE",
        help="Its bearer token. NAME is that of a --cluster.",
        rich_help_panel=_CLUSTER,
    ),
]
KubeToken = Annotated[
    bool,
    typer.Option("--kube-token", help="Ask it as yourself, with your kubeconfig's token.", rich_help_panel=_CLUSTER),
]
Timeout = Annotated[
    float | None,
    typer.Option(min=0.01, max=86400, metavar="SECONDS", help="How long to wait for it.", rich_help_panel=_CLUSTER),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option(
        "--cluster", metavar="NAME=FILE|URL|context:NAME", help="Repeat, to compare them.", rich_help_panel=_CLUSTER
    ),
]
Database = Annotated[
    str | None,
    typer.Option(metavar="FILE|URL", help="The history: a SQLite file, or postgresql://... Default: history.database."),
]
Since = Annotated[str, typer.Option(help="A span such as 12h, 7d or 4w, a date, or a time. UTC unless it says.")]
Until = Annotated[str, typer.Option(help="Likewise. All of a date counts. Default: now.", show_default=False)]
Add = Annotated[int | None, typer.Option(min=1, help="Answer as if this many were bought...")]
Like = Annotated[str | None, typer.Option(metavar="LEVEL=NAME|NODE", help="...of this domain or node.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Only this namespace.")]
OwnNamespace = Annotated[str | None, typer.Option("--namespace", "-n", help="For a NAME that is given without one.")]
InQueue = Annotated[str | None, typer.Option("--queue", help="Only this queue and those below it.")]


class Source(NamedTuple):
    snapshots: Snapshots = None
    demo: Demo = False
    kubeconfig: Kubeconfig = None
    context: KubeContext = None
    config: Config = None
    server: Server = None
    token_files: TokenFiles = None
    timeout: Timeout = None
    kube_token: KubeToken = False

    @property
    def is_local(self) -> bool:
        """With --kube-token, a kubeconfig only says who asks."""
        return bool(self.snapshots or self.demo or (not self.kube_token and (self.kubeconfig or self.context)))

    @property
    def url(self) -> str | None:
        """The variable gives way to any cluster that is named."""
        return self.server or (None if self.is_local else os.environ.get("BERTH_SERVER"))


def split_name(written: str, namespace: str | None) -> tuple[str, str]:
    before, _, name = written.rpartition("/")
    return before or namespace or "default", name


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command whose first parameter is a Source an option for each of that one's fields."""

    @wraps(command)
    def run(**options: Any) -> None:
        command(Source(*map(options.pop, Source._fields)), **options)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(Source).parameters.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
