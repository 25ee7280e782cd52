import pytest

from tests.builders import claim_template, device_slice, gang, node, thing
from tests.tools import K8S_VERSION

pytestmark = pytest.mark.skipif(K8S_VERSION < "1.34", reason="resource.k8s.io/v1 came with 1.34")
CLAIMS = [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]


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
