"""What a failed call means. Passing errors are told from refusals here, and nowhere else."""

from typing import Any

import msgspec

from scheduler.model.actions import WITHHELD, Refusal

_PASSING = (0, 401, 408, 429)
_DENIALS = (400, 403, 422)
_VERDICTS = ("more than one PodDisruptionBudget", "denied the request")
"""The Eviction API says the first with 500. A webhook says the second with whatever status it likes."""


class ApiError(Exception):
    """Status 0 means that the API server was not reached, or that its reply was lost."""

    def __init__(self, status: int, message: str, retry_after: float = 0, *, verdict: bool = False) -> None:
        """With `verdict`, a budget or a webhook has judged the request, whatever the status suggests."""
        super().__init__(message)
        self.status, self.retry_after, self._verdict = status, retry_after, verdict

    @property
    def passing(self) -> bool:
        """It says nothing of the request, which may well succeed later."""
        return (self.status in _PASSING or self.status >= 500) and not self._verdict

    @property
    def worth_repeating(self) -> bool:
        """A conflict passes too, for a caller that reads the object afresh."""
        return self.passing or self.status == 409

    @property
    def in_doubt(self) -> bool:
        """A write may have taken effect all the same, or be about to."""
        return self.passing and (self.status == 0 or self.status >= 500)

    def refusal(self) -> Refusal:
        denied = self.status in _DENIALS
        return Refusal(str(self), self.retry_after, denied, passing=self.worth_repeating, in_doubt=self.in_doubt)


class Withheld(ApiError):
    """The gate was shut, so nothing was sent."""

    def __init__(self) -> None:
        super().__init__(0, WITHHELD.message)

    @property
    def in_doubt(self) -> bool:
        return False

    def refusal(self) -> Refusal:
        return WITHHELD


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] | None = None


class _Status(msgspec.Struct):
    message: Any
    details: _Details | None = None


def error_of(status: int, body: bytes, retry_after: str) -> ApiError:
    """The Eviction API answers 429 for a disruption budget, as any call does when throttled. Only the cause differs."""
    try:
        said = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:
        said = _Status(body[:200].decode(errors="replace").strip())
    message, causes = str(said.message)[:500], (said.details.causes if said.details else None) or ()
    verdict = any(one.reason == "DisruptionBudget" for one in causes) or any(words in message for words in _VERDICTS)
    return ApiError(status, message, float(retry_after) if retry_after.isdecimal() else 0, verdict=verdict)
