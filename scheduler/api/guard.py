"""Who is asking, and what they may see."""

from contextlib import suppress
from pathlib import Path

from scheduler.api.security import is_shared_token
from scheduler.kube.client import ApiError
from scheduler.kube.files import read_text
from scheduler.queries.sight import Forbidden
from scheduler.runtime.callers import OPERATOR, Caller, Callers
from scheduler.runtime.questions import Busy
from scheduler.runtime.service import Unavailable
from topology.errors import InputError


class Unauthenticated(Exception):
    """The message names the tokens that would do."""


class Guard:
    """The shared token shows everything, and a Kubernetes token what its holder may list."""

    def __init__(self, token_file: Path | None, callers: Callers | None = None) -> None:
        self._file, self._callers = token_file, callers
        if token_file and not read_text(token_file).strip():
            raise InputError(f"{token_file} holds no token")

    async def caller(self, authorization: str, address: str) -> Caller:
        scheme, _, offered = authorization.partition(" ")
        token = offered.strip() if scheme.lower() == "bearer" else ""
        if self._file is None:  # A caller that cannot be named gets what one without a token does.
            with suppress(*REFUSALS):
                return await self._kubernetes_caller(token, address)
            return OPERATOR
        return OPERATOR if is_shared_token(self._file, token) else await self._kubernetes_caller(token, address)

    async def _kubernetes_caller(self, token: str, address: str) -> Caller:
        try:
            caller = await self._callers.holder_of(token, address) if self._callers else None
        except ApiError as error:
            if error.status == 403:
                raise Unauthenticated("the shared token, as Berth may not create TokenReviews") from error
            raise Unavailable("the API server is not saying whose token this is; try again shortly") from error
        if caller is None or caller.user is None:
            raise Unauthenticated(f"the shared token{' or your own Kubernetes token' if self._callers else ''}")
        if caller.sight.namespaces == frozenset():
            raise Forbidden(f"{caller.user.username[:200]} may list pods in no namespace")
        return caller


REFUSALS = (Unauthenticated, Forbidden, Busy, Unavailable)
"""What `Guard.caller` raises."""
