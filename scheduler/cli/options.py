"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, NamedTuple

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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Source(NamedTuple):
    snapshots: list[Path] | None
    demo: bool
    kubeconfig: Path | None
    context: str | None
    config: Path | None
