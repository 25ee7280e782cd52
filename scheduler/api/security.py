"""Who may ask. Loopback needs nothing; anything wider needs a token, or mutual TLS for the verbs."""

import ipaddress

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
