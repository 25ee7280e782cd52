"""Random values that Berth makes once and keeps in a Secret, so that every replica has the same."""

import base64
import secrets
from urllib.parse import quote

from scheduler.kube.client import Api, ApiError


async def random_value(api: Api, full_name: str, key: str) -> bytes:
    """What the Secret has under the key, made now if it has nothing. Raises ApiError, with 409 if a race was lost."""
    namespace, _, name = full_name.partition("/")
    collection = f"/api/v1/namespaces/{quote(namespace, safe='')}/secrets"
    path, made = f"{collection}/{quote(name, safe='')}", secrets.token_hex(32)
    try:
        found = await api.get(path)
    except ApiError as error:
        if error.status != 404:
            raise
        await api.call("POST", collection, {"metadata": {"name": name}, "stringData": {key: made}})
        return made.encode()
    if kept := (found.get("data") or {}).get(key):
        return base64.b64decode(kept)
    await api.call("PUT", path, found | {"stringData": {key: made}})
    return made.encode()
