"""Who may ask. Loopback needs nothing; anything wider needs a token, or mutual TLS for the verbs."""

import hmac
import ipaddress
import socket
from pathlib import Path

from scheduler.kube.files import read_text
from scheduler.model.security import Security
from topology.errors import InputError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listening_socket(host: str, port: int) -> socket.socket:
    """`::` is every address of both families, as it is for gRPC, or of IPv4 where the kernel has no other."""
    if host != "::":
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    both = socket.has_dualstack_ipv6()
    return socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)


def is_shared_token(file: Path, offered: str) -> bool:
    """The file is read each time, so a rotated Secret takes effect without a restart."""
    try:
        token = read_text(file).strip()
    except InputError:
        return False
    return bool(token) and hmac.compare_digest(offered.encode(errors="replace"), token.encode())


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
