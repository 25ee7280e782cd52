"""Gets the key with which Berth signs its records."""

import asyncio
import secrets
from collections.abc import Callable

from scheduler.kube.client import Api, ApiError
from scheduler.kube.secrets import random_value
from scheduler.model.retry import RETRY

_KEY = "key"


async def record_key(api: Api, secret: str, waiting: Callable[[str], None], refused: Callable[[str], None]) -> bytes:
    """Where Berth may not have the Secret, a key for this process alone, which is as safe but does not last."""
    failures = 0
    while True:
        try:
            return await random_value(api, secret, _KEY)
        except ApiError as error:
            if not error.worth_repeating:
                refused(
                    f"the Secret {secret} (the setting record_key_secret) cannot be used, so after a restart suspended "
                    f"jobs lose their place in line, and gangs the room of members lost meanwhile: {error}"
                )
                return secrets.token_bytes()
            waiting(str(error))
            await asyncio.sleep(RETRY.pause(failures, error.retry_after))
            failures += 1
