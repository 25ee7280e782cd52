"""Logging in to a real Prometheus, and servers that answer anything but a query's result."""

import gzip
import json
import time

import pytest

from scheduler.dcgm import prometheus as client
from scheduler.dcgm.monitor import Monitor
from scheduler.model.gpu_use import Holder
from scheduler.model.settings import Settings
from scheduler.model.use_options import GpuUseOptions
from tests.dcgm.exporter import Prometheus, http_server
from tests.tools import free_port, make_certificates

PASSWORD, ITS_HASH = "not-for-logs", "$2b$04$g7IdoFR8PDQu/qu7ibphb.2hv8e1ZLlGqihTMnhoc/e0xkm6vpSgO"


def trouble(url, holders=None, **options):
    use = Monitor(GpuUseOptions(prometheus_url=url, **options)).read(holders or {}, time.time())
    assert (use.pods, PASSWORD in use.trouble) == ({}, False)
    return use.trouble


def vector(*series, **more):
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": series}} | more).encode()


def test_a_password_a_private_ca_and_a_client_certificate(tmp_path):
    make_certificates(tmp_path)
    ca, cert, key, password = (tmp_path / name for name in ("ca.crt", "tls.crt", "tls.key", "password"))
    tls = {"cert_file": str(cert), "key_file": str(key), "client_ca_file": str(ca)}
    web = {"tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"}}
    login = {"username": "berth", "password_file": password}
    whole = {"ca_file": ca, "cert_file": cert, "key_file": key}
    with Prometheus(tmp_path, web=web | {"basic_auth_users": {"berth": ITS_HASH}}) as server:
        url = f"https://{server.address}"
        assert "cannot read" in trouble(url, **login, **whole)
        password.write_text(f"{PASSWORD}\r\n")
        assert trouble(url, **login, **whole) == ""
        assert "answered 401; check the login" in trouble(url, **whole)
        assert "certificate verify failed" in trouble(url, **login)
        assert "cannot reach" in trouble(url, **login, ca_file=ca)


def test_a_token_is_read_each_time_and_sent_to_that_server_alone(tmp_path):
    seen, elsewhere, token = [], [], tmp_path / "token"

    def answer(request):
        seen.append((request.path, request.headers["Authorization"], request.headers["X-Scope-OrgID"]))
        request.reply(b"", 307, Location=f"http://{other}/")

    with http_server(elsewhere.append) as other, http_server(answer) as address:
        for text in ("first", "second"):
            token.write_text(text)
            assert "answered 307" in trouble(f"http://{address}/a/", token_file=token, headers={"X-Scope-OrgID": "ml"})
    assert (seen, elsewhere) == ([("/a/api/v1/query", f"Bearer {text}", "ml") for text in ("first", "second")], [])


def drip(request):
    request.reply(b"{")
    for _ in range(200):
        request.wfile.write(b" ")
        time.sleep(0.05)


NONSENSE = {
    "a login page": (lambda request: request.reply(b"<html>"), "not a query's"),
    "bytes that are no text": (lambda request: request.reply(b'{"status": "\xff"}'), "not a query's"),
    "half an answer": (lambda request: request.reply(vector()[:-9]), "not a query's"),
    "deep nesting": (lambda request: request.reply(b'{"x":' + b"[" * 100_000), "not a query's"),
    "a value that is no number": (lambda request: request.reply(vector({"metric": {}, "value": [1, "x"]})), "not a q"),
    "a partial answer": (lambda request: request.reply(vector(warnings=["a store is down"])), "a store is down"),
    "a refusal": (lambda request: request.reply(b'{"error": "too many samples"}', 422), "422: too many samples"),
    "a hang-up": (lambda request: None, "cannot reach"),
    "silence": (lambda request: time.sleep(3), "no answer in 1 s"),
    "a slow drip": (drip, "no whole answer in 1 s"),
    "no end": (
        lambda request: request.reply(gzip.compress(b" " * (3 << 20)), **{"Content-Encoding": "gzip"}),
        "over 1 MiB",
    ),
}


@pytest.mark.parametrize(("answer", "said"), NONSENSE.values(), ids=NONSENSE)
def test_nonsense_is_reported_and_measures_nobody(monkeypatch, answer, said):
    monkeypatch.setattr(client, "MOST_BYTES", 1 << 20)
    with http_server(answer) as address:
        assert said in trouble(f"http://{address}", {"a": Holder("default", "a", 1, 0)}, timeout=1)


def test_a_prometheus_that_is_down():
    assert "Connection refused" in trouble(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"gpu_use": {"prometheus_url": "prometheus:9090"}}, "write it as http://"),
        ({"gpu_use": {"prometheus_url": "http://a:b@prometheus"}}, "username and password_file"),
        ({"gpu_use": {"username": "a"}}, "with password_file"),
        ({"gpu_use": {"idle_below": 5}}, "less than or equal to 1"),
        ({"gpu_use": {"headers": {"A": "b\r\nC: d"}}}, "should match pattern"),
        ({"prices": {"H100": 1, "h100": 2}}, "each GPU model once"),
        ({"prices": {"H100": float("nan")}}, "prices.H100"),
        ({"queues": {"a": {"budget": {"gpu_hours": 5}}}, "usage": {"days": 7}}, "usage.days to be 31"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, said):
    with pytest.raises(ValueError, match=said):
        Settings(**settings)
