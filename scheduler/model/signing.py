"""Tells Berth's own records from forgeries, since whoever may edit an object may write any annotation on it."""

import hmac
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from scheduler.model.formats import Signed

Record = TypeVar("Record", bound=Signed)

_SIGNATURE_BYTES = 16


class Signer:
    """`subject` says what a record is written on, so that it is worth nothing anywhere else."""

    def __init__(self, key: bytes | None) -> None:
        """With no key, any signature is believed. That is for a Berth that decides nothing about a real cluster."""
        self._key = key

    def signed(self, record: Record, subject: str) -> Record:
        return replace(record, signature=self._signature(record, subject))

    def believes(self, record: Signed, subject: str) -> bool:
        if self._key is None or not record.signature:
            return bool(record.signature)
        return hmac.compare_digest(record.signature.encode(), self._signature(record, subject).encode())

    def _signature(self, record: Signed, subject: str) -> str:
        message = msgspec.json.encode((subject, replace(record, signature="")))
        return hmac.digest(self._key or b"", message, "sha256")[:_SIGNATURE_BYTES].hex()


UNKEYED = Signer(None)
