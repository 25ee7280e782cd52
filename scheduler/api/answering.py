"""The one way from a checked caller to an answer, for HTTP and gRPC. A standby gives the leader's."""

import json
import logging
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import msgspec
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from pydantic import ValidationError

from scheduler.api.confining import confined
from scheduler.api.handlers import Extender
from scheduler.api.messages import to_message
from scheduler.api.proto import placement_pb2 as pb
from scheduler.api.queries import respond
from scheduler.kube.kinds import PODS
from scheduler.model import wire
from scheduler.model.history import HistoryAway
from scheduler.queries.catalogue import QUERIES
from scheduler.queries.cutting import Cut
from scheduler.queries.facts import Facts
from scheduler.queries.sight import EVERYTHING, Forbidden, Sight
from scheduler.runtime.peers import LeaderAway, Peers
from scheduler.runtime.questions import Busy
from scheduler.runtime.service import Service, Unavailable
from topology.errors import InputError, NotFound
from topology.strict import describe

log = logging.getLogger("berth")

SERVICE = pb.DESCRIPTOR.services_by_name["Placement"]
STANDBY = "this is a standby's answer, without the leader's reservations and latest use"
_REFUSALS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (NotFound, Forbidden, HistoryAway, InputError, Busy)
}
"""Those that are the leader's answer. After any other failure, the standby answers for itself."""


class Call(msgspec.Struct):
    method: str
    encoding: Literal["json", "protobuf"]
    """Of the question, and so of the answer."""
    question: bytes
    sight: Sight
    nonce: bytes = msgspec.field(default_factory=secrets.token_bytes)


class _Reply(msgspec.Struct):
    answer: bytes = b""
    refusal: str = ""
    detail: str = ""


class Answering:
    def __init__(self, service: Service, extender: Extender) -> None:
        self._service, self._extender = service, extender

    async def answer(self, call: Call) -> bytes:
        backend = self._service.backend
        if backend.peers is None or backend.leading:
            return await self._answer_here(call)
        try:
            return await _from_leader(backend.peers, call)
        except LeaderAway as why:
            return await self._answer_here(call, f"{STANDBY}: {why}")

    async def answer_standby(self, question: bytes) -> bytes:
        try:
            reply = _Reply(await self._answer_here(msgspec.msgpack.decode(question, type=Call)))
        except Exception as error:
            refusal = next((name for name, kind in _REFUSALS.items() if isinstance(error, kind)), "failed")
            if refusal == "failed" and not isinstance(error, Unavailable):
                log.exception("a standby's question failed")
            reply = _Reply(refusal=refusal, detail=str(error).encode(errors="replace").decode())
        return msgspec.msgpack.encode(reply)

    async def _answer_here(self, call: Call, *warnings: str) -> bytes:
        def answer(facts: Facts) -> bytes:
            seen, asked = facts.seen_by(call.sight), QUERIES[call.method].question
            seen = replace(seen, notices=(*seen.notices, *warnings))
            if call.encoding == "json":
                question = asked.model_validate(json.loads(call.question))
                return respond(seen, call.method, question).model_dump_json().encode()
            question = asked.model_validate(MessageToDict(_request(call), preserving_proto_field_name=True))
            reply = GetMessageClass(SERVICE.methods_by_name[call.method].output_type)
            return to_message(respond(seen, call.method, question), reply).SerializeToString()

        try:
            if call.method in QUERIES:
                return await self._service.ask(answer, call.sight)
            return (await self._verb(call.method, _request(call), call.sight)).SerializeToString()
        except ValidationError as error:
            raise InputError(describe(error.errors())) from error

    async def _verb(self, method: str, request: Message, sight: Sight) -> Message:
        assert isinstance(request, pb.VerbQuery)
        pod, names, cut = confined(sight, PODS, _pod(request)), list(request.node_names), None
        if sight != EVERYTHING:
            facts = await self._service.ask(lambda facts: facts.seen_by(sight), sight)
            cut, known = Cut(facts), facts.snapshot.pods.get(pod.metadata.uid)
            if known and not sight.sees(known.namespace):  # The verbs go by the pod that has this UID.
                pod = msgspec.structs.replace(pod, metadata=msgspec.structs.replace(pod.metadata, uid=""))
        if method == "Prioritize":
            scores = zip(names, self._extender.prioritize(pod, names), strict=True)
            return pb.PrioritizeAnswer(priorities=[pb.HostPriority(host=host, score=score) for host, score in scores])
        # A query token must not be enough to make a live Berth hold room, or evict, for a made-up pod.
        result = await self._extender.filter(pod, names, dry=not self._service.backend.offline)
        failed = [result.failed, dict.fromkeys(names, result.everywhere) if result.everywhere else result.unresolvable]
        if cut:
            failed = [dict(zip(reasons, cut.texts(reasons.values()), strict=True)) for reasons in failed]
        return pb.FilterAnswer(
            node_names=result.passed, failed_nodes=failed[0], failed_and_unresolvable_nodes=failed[1]
        )


async def _from_leader(peers: Peers, call: Call) -> bytes:
    replied = await peers.ask_leader(msgspec.msgpack.encode(call))
    with suppress(msgspec.DecodeError):
        reply = msgspec.msgpack.decode(replied, type=_Reply)
        if not reply.refusal:
            return reply.answer
        if reply.refusal in _REFUSALS:
            raise _REFUSALS[reply.refusal](reply.detail)
    raise LeaderAway("the leader is not ready to answer")


def _request(call: Call) -> Message:
    try:
        return GetMessageClass(SERVICE.methods_by_name[call.method].input_type).FromString(call.question)
    except DecodeError as error:
        raise InputError(str(error)) from error


def _pod(request: pb.VerbQuery) -> wire.Pod:
    try:
        return msgspec.convert(MessageToDict(request.pod), wire.Pod, strict=False)
    except (ValueError, SerializeToJsonError) as error:
        raise InputError(f"pod: {error}") from error
