"""Passes a standby's questions to the leader, which notes its address on the Lease.

No token is passed on. The standby checks its caller itself, and says what that one may list. The address, each
question and each reply are signed with the replicas' common key, so nobody else can pose as either of them.
"""

import asyncio
import hashlib
import ipaddress
import secrets
import socket
from contextlib import suppress
from time import monotonic
from urllib.parse import urlsplit

import aiohttp
import msgspec

from scheduler.kube.lease import Leadership
from scheduler.model.formats import Signed
from scheduler.model.signing import Signer

PATH, SIGNATURE_HEADER = "/peer", "berth-signature"
_GREETING_SECONDS = 3
"""The leader sends its headers at once, so that one that hangs is told from a question that is slow."""
_LEFT_ALONE_SECONDS = 3


class LeaderAway(Exception):
    """Says why the leader gives no answer."""


class _Address(Signed, frozen=True):
    host: str
    port: int
    certificate: str
    """Its SHA-256, with TLS. A pod's address is in no certificate, so the standby accepts this very one instead."""


class _Signed(msgspec.Struct):
    signature: str
    content: bytes


class Peers:
    def __init__(self, leadership: Leadership, api_server: str, patience: float) -> None:
        self._leadership, self._api_server, self._patience = leadership, api_server, patience
        self.signer = Signer(secrets.token_bytes())
        """Until the common key has been read, nothing is believed."""
        self._session: aiohttp.ClientSession | None = None
        self._failure = "", "", 0.0
        """The address that last failed, why, and until when it is left alone."""

    async def listening(self, host: str, port: int, certificate: bytes) -> None:
        """`certificate` is in DER, and empty without TLS."""
        if ipaddress.ip_address(host).is_unspecified:
            host = await asyncio.to_thread(_own_address, self._api_server, host)
        address = _Address(1, host, port, digest_of(certificate) if certificate else "")
        self._leadership.own_address = lambda holder: msgspec.json.encode(
            self.signer.signed(address, f"the address of {holder}")
        ).decode()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _sign(self, what: str, content: bytes) -> str:
        """With the content's digest in front, so that a forgery is refused before the content is read."""
        return f"{digest_of(content)} {self.signer.signed(Signed(1), f'{what} {digest_of(content)}').signature}"

    def _vouched_for(self, what: str, seal: str) -> str | None:
        digest, _, signature = seal.partition(" ")
        return digest if self.signer.believes(Signed(1, signature=signature), f"{what} {digest}") else None

    # The leader's side.

    def expects(self, signature: str) -> str | None:
        """The digest of a standby's question. Only the leader takes one, and it passes none on, so none goes round."""
        leadership = self._leadership
        return self._vouched_for(f"a question for {leadership.holder}", signature) if leadership.leading else None

    def reply_to(self, signature: str, reply: bytes) -> bytes:
        return msgspec.msgpack.encode(_Signed(self._sign(f"the reply to {signature}", reply), reply))

    # The standby's side.

    async def ask_leader(self, question: bytes) -> bytes:
        """The question must be unlike any earlier one, so that an old reply cannot pass for its own."""
        holder, noted = self._leadership.holder, self._leadership.address
        address = self._checked(holder, noted)
        if self._failure[0] == noted and monotonic() < self._failure[2]:
            raise LeaderAway(self._failure[1])
        signature = self._sign(f"a question for {holder}", question)
        try:
            reply = msgspec.msgpack.decode(await self._post(address, question, signature), type=_Signed)
            if self._vouched_for(f"the reply to {signature}", reply.signature) == digest_of(reply.content):
                return reply.content
        except (aiohttp.ClientError, TimeoutError):
            self._failure = noted, "the leader cannot be reached", monotonic() + _LEFT_ALONE_SECONDS
            raise LeaderAway(self._failure[1]) from None
        except msgspec.DecodeError:
            pass
        raise LeaderAway("the Lease's holder is not answering as the leader")

    def _checked(self, holder: str, noted: str) -> _Address:
        if not holder or self._leadership.holds:
            raise LeaderAway("no replica leads just now")
        with suppress(msgspec.DecodeError, RecursionError):
            address = msgspec.json.decode(noted, type=_Address)
            if self.signer.believes(address, f"the address of {holder}"):
                return address
        raise LeaderAway("the Lease has no address that its holder has signed")

    async def _post(self, address: _Address, question: bytes, signature: str) -> bytes:
        self._session = self._session or aiohttp.ClientSession()
        host = f"[{address.host}]" if ":" in address.host else address.host
        async with asyncio.timeout(_GREETING_SECONDS):
            response = await self._session.post(
                f"{'https' if address.certificate else 'http'}://{host}:{address.port}{PATH}",
                data=question,
                headers={SIGNATURE_HEADER: signature},
                ssl=aiohttp.Fingerprint(bytes.fromhex(address.certificate)) if address.certificate else True,
                allow_redirects=False,
            )
        async with response, asyncio.timeout(self._patience + _GREETING_SECONDS):
            return await response.read()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _own_address(api_server: str, wildcard: str) -> str:
    """The one from which the API server is reached, which in a pod is the pod's. Finding it sends no packet."""
    server, families = urlsplit(api_server), socket.AF_UNSPEC if ":" in wildcard else socket.AF_INET
    for name in (server.hostname, socket.gethostname()):  # Behind a proxy, the first may not resolve.
        with suppress(OSError):
            family, kind, _, _, target = socket.getaddrinfo(name, server.port or 443, families, socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as probe:
                probe.connect(target)
                return str(probe.getsockname()[0])
    return "127.0.0.1"
