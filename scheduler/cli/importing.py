"""`berth import`."""

from typing import Annotated

import typer

from scheduler.cli.options import Json, Kubeconfig, KubeContext, Snapshots
from topology.errors import InputError


def import_queues(
    source: Annotated[
        str | None, typer.Option("--from", metavar="kueue|volcano|kai", help="Needed only where there are several.")
    ] = None,
    snapshot: Snapshots = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    as_json: Json = False,
) -> None:
    """Print Kueue's, Volcano's or KAI's queues as Berth's settings, and list what did not carry over."""
    import asyncio
    import json

    import yaml

    from scheduler.cli import terminal
    from scheduler.importing.draft import Documents
    from scheduler.importing.finding import IMPORTERS, importer_for, in_cluster, in_dumps
    from scheduler.kube.client import connect
    from scheduler.model.text import as_text

    source = source and source.lower()
    if source and source not in IMPORTERS:
        raise InputError(f"--from takes {', '.join(IMPORTERS)}, not {source[:40]!r}")
    if snapshot and (kubeconfig or context):
        raise InputError("give only one of --snapshot and --kubeconfig")

    async def read_cluster() -> Documents:
        async with connect(kubeconfig, context) as api:
            return await in_cluster(api, [one for name, one in IMPORTERS.items() if source in (None, name)])

    documents = in_dumps(snapshot) if snapshot else asyncio.run(read_cluster())
    source, importer = importer_for(documents, source)
    draft = importer.read(documents)
    settings = draft.settings()
    left = [f"{', '.join(dict.fromkeys(names))}: {what}" if names else what for what, names in draft.left.items()]
    if as_json:
        return print(json.dumps({"from": source, "settings": settings, "not_carried_over": left}, indent=2))
    print(yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=120), end="")
    if left:
        print("# Not carried over:", *(f"# - {as_text(one)}" for one in left), sep="\n")
    for one in left:
        terminal.warn(f"not carried over: {one}")
