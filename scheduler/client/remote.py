"""A running Berth, over HTTP. It follows no redirect, so the token goes to the server that was named and no other."""

import http.client
import json
import ssl
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

from pydantic import BaseModel, ValidationError

from scheduler.queries.catalogue import QUERIES
from scheduler.queries.models import Answer
from topology.errors import InputError, NotFound, ServerError

_TIMEOUT = 15.0
_MOST_BYTES = 1 << 30


class Remote:
    namespace = "default"

    def __init__(
        self, url: str, token: str = "", timeout: float | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError as error:
            raise InputError(f"the server's address cannot be read: {error}") from error
        if parts.scheme not in ("http", "https") or not self._host or parts.username is not None:
            raise InputError("give the server as http://HOST:PORT or https://HOST:PORT, and any token apart from it")
        self.url, self._prefix = f"{parts.scheme}://{parts.netloc}", quote(parts.path.rstrip("/"), safe="/:%")
        secure = partial(http.client.HTTPSConnection, context=tls)
        self._connection = secure if parts.scheme == "https" else http.client.HTTPConnection
        self._timeout = timeout or _TIMEOUT
        self._use(token)

    def _use(self, token: str) -> None:
        if not (token := token.strip()).isprintable():
            raise InputError("the token must be one line of text")
        self._headers = {"Authorization": f"Bearer {token}".encode()} if token else {}

    def ask(self, name: str, question: BaseModel) -> Answer:
        query, fields = QUERIES[name], question.model_dump(mode="json", exclude_unset=True)
        if query.method == "POST":
            body = self.call(query.path, json.dumps(fields).encode())
        elif "{" in query.path:
            body = self.call(query.path.format(**{key: quote(part, safe="") for key, part in fields.items()}))
        else:
            body = self.call(f"{query.path}?{urlencode(fields, doseq=True)}")
        try:
            return query.answer.model_validate_json(body)
        except ValidationError:
            raise ServerError(f"{self.url} did not answer as Berth does; give its query port") from None

    def call(self, path: str, body: bytes | None = None) -> bytes:
        """In a thread, since a socket's own timeout starts again with each byte, and does not cover a name lookup."""
        reply = Future[tuple[int, bytes]]()

        def exchange() -> None:
            try:
                with closing(self._connection(self._host, self._port, timeout=self._timeout)) as connection:
                    connection.request("POST" if body else "GET", self._prefix + path, body, self._headers)
                    with connection.getresponse() as response:
                        reply.set_result((response.status, response.read(_MOST_BYTES)))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=exchange, daemon=True).start()
        try:
            status, data = reply.result(self._timeout)
        except TimeoutError:
            raise ServerError(f"{self.url} gave no answer in {self._timeout:g} s") from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            why = getattr(error, "strerror", None) or str(error).strip()[:200]
            raise ServerError(f"cannot reach {self.url}: {why}") from error
        if status != 200:
            raise self._refusal(status, data)
        return data

    def _refusal(self, status: int, data: bytes) -> InputError:
        detail = ""
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            detail = str(json.loads(data)["detail"])[:2000]
        if status in (401, 403) and not self._headers:
            return ServerError(f"{self.url} needs a token; give its file, or --kube-token to ask as yourself")
        if status in (401, 403):
            return ServerError(f"{self.url} refused the token{f': {detail}' if detail and status == 403 else ''}")
        if status == 404 and detail in ("", "Not Found"):
            return ServerError(f"{self.url} does not know this question; it is not Berth's query port, or is older")
        if detail and status in (404, 413, 422):
            return NotFound(detail) if status == 404 else InputError(detail)
        return ServerError(
            f"{self.url} answered {status} {http.client.responses.get(status, '')}: {detail}".rstrip(": ")
        )
