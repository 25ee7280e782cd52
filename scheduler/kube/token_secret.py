"""Makes the shared token where the chart could not, as when Argo CD renders it."""

import asyncio
from contextlib import suppress
from itertools import count
from pathlib import Path

from scheduler.kube.client import Api, ApiError
from scheduler.kube.files import read_text
from scheduler.kube.secrets import random_value
from scheduler.model.retry import RETRY
from topology.errors import InputError

_KEY = "token"
_PAUSE_SECONDS = 0.5


def has_token(file: Path) -> bool:
    with suppress(InputError):
        return bool(read_text(file).strip())
    return False


async def provide_token(api: Api, secret: str, mounted: Path) -> None:
    """It returns once the kubelet shows the token in the file, which stays the one source, so that rotation works."""
    for failures in count():
        try:
            await random_value(api, secret, _KEY)
            break
        except ApiError as error:
            if not error.worth_repeating or error.status == 401:
                raise InputError(f"cannot put a token in the Secret {secret}: {error}") from error
            await asyncio.sleep(RETRY.pause(failures, error.retry_after))
    while not has_token(mounted):
        await asyncio.sleep(_PAUSE_SECONDS)
