"""The settings that say where DCGM's metrics are, and what counts as idle."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from topology.strict import Strict

_Label = Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")]
_Header = Annotated[str, Field(pattern="^[A-Za-z0-9-]+$")]
_Line = Annotated[str, Field(pattern="^[ -~]*$")]


class GpuUseOptions(Strict):
    prometheus_url: str = Field("", description="The Prometheus that has DCGM's metrics. Empty measures nothing.")
    idle_after: float = Field(
        3600, ge=1, le=7 * 86400, description="A job is listed, or gives way, once idle this long."
    )
    idle_below: float = Field(0.05, gt=0, le=1, description="A GPU is idle below this share of activity.")
    labels: dict[_Label, str] = Field({}, description="Read only the series that have these, such as `cluster`.")
    timeout: float = Field(30, gt=0, le=120, description="For one query.")
    token_file: Path | None = Field(
        None, description="A bearer token. Like the other files, it is read for each query."
    )
    username: _Line = Field("", description="For basic authentication.")
    password_file: Path | None = Field(None, description="Its password.")
    headers: dict[_Header, _Line] = Field({}, description="More to send, such as `X-Scope-OrgID`.")
    ca_file: Path | None = Field(None, description="The CA of Prometheus's certificate, in place of the system's.")
    cert_file: Path | None = Field(None, description="A client certificate.")
    key_file: Path | None = Field(None, description="Its private key.")

    @field_validator("prometheus_url")
    @classmethod
    def _is_a_plain_url(cls, url: str) -> str:
        parts = urlsplit(url := url.strip())
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query):
            raise ValueError("write it as http://HOST:PORT or https://HOST:PORT, with any path before /api/v1")
        if parts.username is not None:
            raise ValueError("answers and logs show it, so give the login as username and password_file")
        return url.rstrip("/").removesuffix("/api/v1")

    @model_validator(mode="after")
    def _has_one_whole_login(self) -> Self:
        if bool(self.username) != bool(self.password_file) or bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give username with password_file, and cert_file with key_file")
        if self.username and self.token_file:
            raise ValueError("give either token_file or username")
        return self

    @property
    def interval(self) -> float:
        """Between two readings."""
        return min(max(self.idle_after / 10, 1), 60)

    @property
    def warning_time(self) -> float:
        """The least between a job's warning and its stop."""
        return min(self.idle_after / 4, 600)
