import pytest

from tests import claims
from tests.builders import claim_template, device_slice, gang, node, nodes, thing
from tests.e2e.conftest import QUICK
from tests.tools import K8S_VERSION, eventually

pytestmark = pytest.mark.skipif(K8S_VERSION < "1.34", reason="resource.k8s.io/v1 came with 1.34")
CLAIMS = [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]


@pytest.fixture(scope="module")
def path_values():
    """Only kube-scheduler allocates claims."""
    return {"settings": QUICK}


def test_a_gang_that_asks_through_claims(cluster, replica):
    names = ["a1", "b1", "b2", "c1"]
    selecting = {"selectors": [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]}
    cluster.create(thing("resource.k8s.io/v1", "DeviceClass", "gpu.nvidia.com", selecting), claim_template("gpus", 8))
    cluster.with_nodes([device_slice(name, 8) for name in names], [node(name, 0) for name in names])
    cluster.create(gang("first", 2, 0, resourceClaims=CLAIMS))
    assert cluster.bound("first", 2) == ["b1", "b2"]

    cluster.create(gang("second", 3, 0, resourceClaims=CLAIMS))
    cluster.says("second-0", "needs 3 nodes; the cluster has 2 free")
    (devices,) = replica.berth.http.get("/v1/capacity").json()["devices"]
    assert (devices["total"], devices["free"], cluster.where("second")) == (32, 16, [])
    cluster.delete("first-0", "first-1")
    cluster.bound("second", 3)


def test_members_that_each_claim_a_channel_start_on_the_first_plan(cluster, replica):
    names = ["a1", "a2", "a3", "a4"]
    cluster.create(claims.nvidia_classes(), claims.device_template("channel", claims.CHANNEL))
    cluster.with_nodes([claims.channel_slice(name) for name in names], nodes(" ".join(names)))
    cluster.create(gang("imex", 4, 1, resourceClaims=[{"name": "channel", "resourceClaimTemplateName": "channel"}]))
    assert sorted(cluster.bound("imex", 4)) == names

    def decisions():
        return [line for line in replica.berth.log.splitlines() if "default/imex" in line]

    eventually(lambda: any('"bound"' in line for line in decisions()))
    assert sum('"reserved"' in line for line in decisions()) == 1
