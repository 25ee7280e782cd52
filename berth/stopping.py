"""For a training loop: is a stop coming, and "I have saved". It needs nothing but the standard library."""

import base64
import json
import logging
import os
import time
from datetime import datetime
from pathlib import Path

_STOP_FILE = "/etc/berth/stop-at"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = 10

log = logging.getLogger("berth")
_saved_for: datetime | None = None


def stop_at() -> datetime | None:
    """When Berth will stop this job at the latest. None if no stop is coming, as outside a cluster."""
    try:
        text = Path(os.environ.get("BERTH_STOP_FILE", _STOP_FILE)).read_text()
        return datetime.strptime(text.strip(), "%Y-%m-%dT%H:%M:%S%z")
    except (FileNotFoundError, ValueError):
        return None


def should_save() -> bool:
    """A stop is coming, and `saved` has not been called since this process learned of it."""
    return stop_at() not in (None, _saved_for)


def saved() -> bool:
    """Tells Berth that the job's work is safe as of now, which ends any notice. Call it from one process.

    False if Berth could not be told. That is logged and raises nothing, since the job is then only stopped later.
    """
    global _saved_for
    _saved_for = stop_at()
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        return False
    try:
        _annotate_own_pod({"berth.dev/last-checkpoint": f"{time.time():.3f}"})
    except (OSError, ValueError, LookupError) as error:
        log.warning("Berth could not be told of the checkpoint, so a stop will wait out its notice: %r", error)
        return False
    return True


def _annotate_own_pod(notes: dict[str, str]) -> None:
    import ssl
    from http.client import HTTPException, HTTPSConnection

    token = (_ACCOUNT / "token").read_text().strip()
    own = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["kubernetes.io"]
    connection = HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=_TIMEOUT,
        context=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
    )
    path, patch = (
        f"/api/v1/namespaces/{own['namespace']}/pods/{own['pod']['name']}",
        {"metadata": {"annotations": notes}},
    )
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    try:
        connection.request("PATCH", path, json.dumps(patch), headers)
        if (reply := connection.getresponse()).status != 200:
            raise OSError(json.load(reply)["message"])
    except HTTPException as error:
        raise OSError(error) from error
    finally:
        connection.close()
