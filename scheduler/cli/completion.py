"""Completes job names, from the Berth that BERTH_SERVER names."""

import os
from typing import Annotated

import typer

from scheduler.cli.options import Source
from topology.errors import InputError

_TIMEOUT = 2.0


def job_names(incomplete: str) -> list[str]:
    from scheduler.cli.sources import remote_of
    from scheduler.queries.models import QueueAnswer, QueueQuery

    try:
        files = [file] if (file := os.environ.get("BERTH_TOKEN_FILE")) else None
        remote = remote_of(Source(token_files=files, timeout=_TIMEOUT))
        answer = remote and remote.ask("Queue", QueueQuery(namespace=incomplete.rpartition("/")[0]))
    except InputError:
        return []
    names = (f"{job.namespace}/{job.name}" for job in answer.jobs) if isinstance(answer, QueueAnswer) else ()
    return [name for name in names if name.startswith(incomplete) and name.isprintable()]


JobName = Annotated[
    str, typer.Argument(metavar="NAMESPACE/NAME", help="A gang, a pod or a controller.", autocompletion=job_names)
]
