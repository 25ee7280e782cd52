import json
from collections import Counter

from tests.builders import ZONE, apart, gang, node, nodes, template, thing
from tests.tools import BERTH, run


def test_replicas_that_are_made_at_once_spread_as_they_prefer(cluster):
    web = {"app": "web"}
    cluster.with_nodes([node(f"{zone}{number}", labels={ZONE: zone}) for zone in "ab" for number in range(8)])
    pods = template(1, labels=web, restartPolicy="Always", **apart(web))
    cluster.create(
        thing("apps/v1", "ReplicaSet", "web", {"replicas": 12, "selector": {"matchLabels": web}, "template": pods})
    )
    where = cluster.bound("web", 12)
    assert (len(set(where)), Counter(name[0] for name in where)) == (12, {"a": 6, "b": 6})


def test_a_gang_keeps_to_one_model_or_says_that_it_could_not(cluster, replica):
    cluster.with_nodes(nodes("a1 a2 b1 c1"), node("a3", product="NVIDIA-A10"))
    cluster.create(gang("first", 6, 4))
    assert "a3" not in cluster.bound("first", 6)
    cluster.create(gang("second", 4, 4))
    warning = "one role is on different GPU models: NVIDIA-A10 (2), NVIDIA-H100-80GB-HBM3 (2)"
    cluster.says("second-0", warning)
    cluster.has_event("second-0", warning)
    answer = run(BERTH, "explain", "second", "--kubeconfig", replica.release.kubeconfig, "--json").stdout
    assert any(warning in text for text in json.loads(answer)["warnings"])
