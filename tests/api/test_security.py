import ssl

import grpc
import pytest

from scheduler.api.security import check_exposure
from scheduler.model.security import Security
from tests.api.test_queries import rpc
from tests.builders import pod
from tests.tools import Berth, make_certificates
from topology.errors import InputError


def test_beyond_loopback_a_token_or_a_named_exception_is_needed():
    with pytest.raises(InputError, match="allow_anonymous_queries"):
        check_exposure(Security(), "0.0.0.0", extender=True)
    with pytest.raises(InputError, match="mutual TLS"):
        check_exposure(Security(extender_host="0.0.0.0", allow_anonymous_queries=True), "0.0.0.0", extender=True)
    for security in (Security(token_file="token"), Security(allow_anonymous_queries=True)):
        check_exposure(security, "0.0.0.0", extender=True)


def test_the_token_guards_http_and_grpc_over_tls_and_stays_out_of_the_log(tmp_path):
    make_certificates(tmp_path)
    (tmp_path / "token").write_text("first-secret\n")
    (tmp_path / "settings.yaml").write_text(
        "security: {token_file: token, tls_cert_file: tls.crt, tls_key_file: tls.key}"
    )
    trusting = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    credentials = grpc.ssl_channel_credentials((tmp_path / "ca.crt").read_bytes())
    with Berth(tmp_path, "--demo", "--config=settings.yaml", verify=trusting, cwd=tmp_path) as berth:

        def status(token):
            return berth.http.get(
                "/v1/gangs", headers={"Authorization": f"Bearer {token}"} if token else {}
            ).status_code

        berth.ready()
        assert [status(token) for token in ("", "wrong", "first-secret")] == [401, 401, 200]
        assert rpc(berth.grpc_port, "Gangs", {}, credentials, metadata=[("authorization", "Bearer first-secret")]).gangs
        with pytest.raises(grpc.RpcError) as refusal:
            rpc(berth.grpc_port, "Gangs", {}, credentials)
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

        (tmp_path / "token").write_text("second-secret")
        assert [status(token) for token in ("first-secret", "second-secret")] == [401, 200]
        leaky = pod("p", containers=[{"env": [{"name": "KEY", "value": "pod-secret"}]}])
        assert berth.verbs.post("/filter", json={"Pod": leaky, "NodeNames": ["c1"]}).is_success
        assert "secret" not in berth.log
