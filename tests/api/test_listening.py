import socket

import pytest

from scheduler.api.security import listening_socket


@pytest.fixture
def on_loopback(monkeypatch):
    """The address asked for is noted, and IPv4's loopback is bound in its place, in the same family."""
    asked, create = [], socket.create_server

    def narrowed(address, *, family, **options):
        asked.append(address[0])
        return create(("::ffff:127.0.0.1" if family == socket.AF_INET6 else "127.0.0.1", 0), family=family, **options)

    monkeypatch.setattr(socket, "create_server", narrowed)
    return asked


@pytest.mark.parametrize("family", [socket.AF_INET6, socket.AF_INET], ids=["both families", "a kernel without IPv6"])
def test_the_ipv6_wildcard_takes_ipv4_calls_too(on_loopback, monkeypatch, family):
    if family == socket.AF_INET:
        monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: False)
    elif not socket.has_dualstack_ipv6():
        pytest.skip("this kernel has no IPv6")
    with listening_socket("::", 0) as listener, socket.create_connection(("127.0.0.1", listener.getsockname()[1])):
        assert (listener.family, on_loopback) == (family, [""])
