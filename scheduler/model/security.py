"""The settings that say who may reach Berth's ports."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from topology.strict import Strict


class Security(Strict):
    token_file: Path | None = Field(None, description="The shared token, which shows all. Needed beyond loopback.")
    kubernetes_tokens: bool = Field(
        True, description="Also accept a caller's own Kubernetes token, and cut answers to what it may list."
    )
    review_interval: float = Field(
        10, gt=0, le=3600, description="Seconds for which the API server's verdict on such a token is believed."
    )
    allow_anonymous_queries: bool = Field(False, description="Serve queries beyond loopback without a token.")
    tls_cert_file: Path | None = Field(
        None, description="Certificate for the query and gRPC ports, and for mutual TLS."
    )
    tls_key_file: Path | None = Field(None, description="Its private key.")
    extender_host: str = Field("127.0.0.1", description="Where the extender verbs listen. `--host` leaves it alone.")
    extender_client_ca_file: Path | None = Field(
        None, description="CA of kube-scheduler's client certificate. Turns on mutual TLS; needed beyond loopback."
    )

    @model_validator(mode="after")
    def _complete_tls(self) -> Self:
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("give tls_cert_file and tls_key_file together")
        if self.extender_client_ca_file and not self.tls_cert_file:
            raise ValueError("extender_client_ca_file needs tls_cert_file and tls_key_file")
        return self
