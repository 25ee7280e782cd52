"""Ask Berth from Python.

    cluster = berth.connect("http://127.0.0.1:8080")    # or berth.load("dump.json")
    cluster.place(pods=16, gpus_per_pod=8).fits

Answers have the fields of the HTTP API's JSON, and print as the CLI does. A training loop needs only `should_save` and
`saved`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from berth.stopping import saved, should_save, stop_at
from topology.errors import InputError, NotFound, ServerError

if TYPE_CHECKING:
    from berth.cluster import Cluster

__all__ = [
    "Cluster",
    "InputError",
    "NotFound",
    "ServerError",
    "connect",
    "demo",
    "load",
    "saved",
    "should_save",
    "stop_at",
]


def connect(
    url: str | None = None,
    *,
    token: str = "",
    token_file: str | Path | None = None,
    timeout: float | None = None,
    kube_token: bool = False,
    kubeconfig: str | Path | None = None,
    context: str | None = None,
) -> "Cluster":
    """A running Berth. Each question is one request, which raises ServerError if it fails or takes too long.

    `kube_token` asks it as yourself, with your kubeconfig's token. With no URL, each question reads the kubeconfig's
    cluster, or as much of it as you may list.
    """
    from berth.cluster import Cluster
    from scheduler.client.remote import Remote

    file = Path(kubeconfig).expanduser() if kubeconfig else None
    if url is None:
        from scheduler.client.tenant import ReadEachTime

        if token or token_file or kube_token:
            raise InputError("a token needs the URL of the Berth to send it to")
        return Cluster(ReadEachTime(file, context), context or "kubeconfig")
    if kube_token:
        from scheduler.client.kubeconfig import AsOneself

        return Cluster(AsOneself(url, file, context, timeout), url)
    if file or context:
        raise InputError("with a URL, a kubeconfig only says who asks; add kube_token=True")
    if token_file:
        from scheduler.kube.files import read_text

        token = read_text(Path(token_file).expanduser())
    return Cluster(Remote(url, token, timeout), url)


def load(dump: str | Path | Sequence[str | Path], *, config: str | Path | None = None) -> "Cluster":
    """The cluster in one or more dumps or snapshots. `config` is a settings file."""
    from berth.cluster import Cluster
    from scheduler.client.local import Local
    from scheduler.kube.dump import Dump

    files = [Path(file).expanduser() for file in ([dump] if isinstance(dump, (str, Path)) else dump)]
    local = Local(Path(config).expanduser() if config else None)
    local.read_dump(Dump(files))
    return Cluster(local, ", ".join(map(str, files)))


def demo() -> "Cluster":
    """The built-in sample cluster."""
    from berth.cluster import Cluster
    from scheduler.client.local import Local
    from scheduler.kube import samples
    from scheduler.kube.dump import Dump

    local = Local(None)
    local.read_dump(Dump(generate=samples.demo_now))
    return Cluster(local, "demo")


def __getattr__(name: str) -> type["Cluster"]:
    """So that importing this package costs next to nothing."""
    if name != "Cluster":
        raise AttributeError(f"module 'berth' has no attribute {name!r}")
    from berth.cluster import Cluster

    return Cluster
