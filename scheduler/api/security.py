"""Who may ask. Loopback needs nothing; anything wider needs a token, or mutual TLS for the verbs."""

import hmac
import ipaddress
from pathlib import Path

from scheduler.kube.files import read_text
from scheduler.model.security import Security
from topology.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(security: Security, host: str, extender: bool) -> None:
    if not (is_loopback(host) or security.token_file or security.allow_anonymous_queries):
        raise InputError(
            f"queries on {host} need a bearer token: set security.token_file, "
            "or security.allow_anonymous_queries to go without"
        )
    if extender and not (is_loopback(security.extender_host) or security.extender_client_ca_file):
        raise InputError(
            f"whoever reaches the extender on {security.extender_host} could bind pods: "
            "set security.extender_client_ca_file, for mutual TLS"
        )


class Guard:
    def __init__(self, token_file: Path | None) -> None:
        self._file = token_file
        if token_file and not read_text(token_file).strip():
            raise InputError(f"{token_file} holds no token")

    def admits(self, authorization: str) -> bool:
        """The file is read each time, so a rotated Secret takes effect without a restart."""
        if self._file is None:
            return True
        try:
            token = read_text(self._file).strip()
        except InputError:
            return False
        scheme, _, offered = authorization.partition(" ")
        return (
            bool(token)
            and scheme.lower() == "bearer"
            and hmac.compare_digest(offered.strip().encode(errors="replace"), token.encode())
        )
