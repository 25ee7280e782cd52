"""The recipes in docs/stopping.md, with the real libraries. `make test-training` runs this inside its namespaces."""

import os
import re
import subprocess

import pytest
import yaml

from tests.builders import merged
from tests.e2e.install import CHART
from tests.nodes import images
from tests.nodes.cluster import IPV4
from tests.nodes.test_cluster import GPUS, JOBS, _warm_kernels, finish, install, job, running, start  # noqa: F401
from tests.nodes.training import ENVIRONMENT, LIGHTNING, MANIFEST, TORCHRUN, TRANSFORMERS
from tests.tools import BERTH, ROOT, eventually, run

# The cluster has no DNS, so the test tells each pod where rank 0 is.
_START = """
until [ -s /shared/$POD ]; do sleep 1; done
exec nice -n 19 /opt/torch/bin/python -m torch.distributed.run --nnodes=2 --node-rank=$JOB_COMPLETION_INDEX \\
  --master-addr=$(cat /shared/$POD) /shared/train.py >>/shared/log 2>&1
"""
# The notice comes during the fourth step, and only rank 0 sees it.
_NOTICE = """
import os, pathlib, torch
def tell(step):
    if step == 3 and os.environ["RANK"] == "0":
        pathlib.Path("told-0").write_text("2027-01-05T09:00:00Z")
os.environ["BERTH_STOP_FILE"] = "told-" + os.environ["RANK"]
answer = berth.saved
berth.saved = lambda: print("answered with", sorted(os.listdir("out")), flush=True) or answer()
"""
_LIGHTNING = """
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
    def training_step(self, batch):
        tell(self.global_step)
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
options = dict(accelerator="cpu", devices=2, max_steps=9, logger=False, enable_checkpointing=False)
trainer = lightning.Trainer(callbacks=[SaveOnNotice("out/last")], **options)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(40, 8)))
print("holds step", torch.load("out/last")["global_step"])
"""
_TRANSFORMERS = """
class Model(torch.nn.Linear):
    def forward(self, x):
        tell(trainer.state.global_step)
        return {"loss": super().forward(x).square().mean()}
options = transformers.TrainingArguments("out", use_cpu=True, max_steps=9, save_strategy="no", ddp_backend="gloo")
data = [{"x": torch.randn(8)} for _ in range(400)]
trainer = transformers.Trainer(Model(8, 1), options, train_dataset=data, callbacks=[SaveOnNotice()])
trainer.train()
print("holds step", transformers.trainer_utils.get_last_checkpoint("out").rpartition("-")[2])
"""


@pytest.fixture(scope="module")
def archives():
    return [images.busybox(), images.kube_scheduler(), images.berth(ROOT, "current")]


@pytest.mark.parametrize(
    ("script", "saved"),
    [(LIGHTNING + _NOTICE + _LIGHTNING, "last"), (TRANSFORMERS + _NOTICE + _TRANSFORMERS, "checkpoint-4")],
    ids=["Lightning", "Transformers"],
)
def test_a_callback_saves_once_on_two_ranks_and_then_answers(tmp_path, script, saved):
    run("ip", "link", "set", "lo", "up")
    (tmp_path / "train.py").write_text(script)
    torchrun = ENVIRONMENT / "bin/torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "train.py"
    said = run(*torchrun, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}).stdout
    assert re.findall(r"answered with (.*\])", said) == [str([saved])]
    assert set(re.findall(r"holds step (\d+)", said)) == {"4"}


def training_job(shared):
    document = yaml.safe_load(MANIFEST)
    spec = document["spec"]["template"]["spec"]
    folders = {
        "/shared": shared,
        "/opt/torch": ENVIRONMENT,
        "/opt/lib/berth": ROOT / "berth",
        "/opt/lib/topology": ROOT / "topology",
    }
    values = {
        "CHECKPOINT": "/shared/checkpoint",
        "STEPS": "1000000000",
        "PYTHONPATH": "/opt/lib",
        "GLOO_SOCKET_IFNAME": "eth0",
    }
    own_name = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    (main,) = spec["containers"]
    main |= {
        "image": "localhost/berth:current",
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", _START.replace("$(", "$$(")],
        "env": [own_name, *({"name": name, "value": value} for name, value in values.items())],
        "resources": {"limits": {"nvidia.com/gpu": GPUS}},
        "securityContext": {"runAsUser": 0},
    }
    for at, (inside, outside) in enumerate(folders.items()):
        main["volumeMounts"].append({"name": f"v{at}", "mountPath": inside, "readOnly": outside != shared})
        spec["volumes"].append({"name": f"v{at}", "hostPath": {"path": str(outside)}})
    return merged(document, {"metadata": {"namespace": "default"}})


def test_torchrun_resumes_where_it_was_told_to_save_after_a_preemption_and_a_drain(start):  # noqa: F811
    cluster = start(IPV4, "n1", "n2", "n3")
    install(cluster, CHART, "current", replicas=1, agent={"enabled": False})
    (shared := cluster.folder / "shared").mkdir()
    (shared / "train.py").write_text(TORCHRUN)
    (log := shared / "log").touch()
    cluster.kubectl("create", "serviceaccount", "berth-saver")
    cluster.kubectl(
        "create",
        "rolebinding",
        "berth-saver",
        "--clusterrole=berth-berth-saver",
        "--serviceaccount=default:berth-saver",
    )

    def steps(what):
        return [int(step) for step in re.findall(rf"{what} step (\d+)", log.read_text())]

    def trains(times):
        pods = running(cluster, "train", 2)
        for name in pods:
            (shared / name).write_text(pods[min(pods)]["status"]["podIP"])
        eventually(lambda: len(steps("starting after")) == 2 * times, f"both ranks start: see {log}", timeout=300)
        return sorted(one["spec"]["nodeName"] for one in pods.values())

    cluster.create(training_job(shared))
    trains(1)
    cluster.create(job("urgent", 2, retries=0, priorityClassName="high"))
    finish(cluster, running(cluster, "urgent", 2))  # That gives up sooner than the notice of five minutes would end.
    drained = next(name for name in trains(2) if name != "n1")
    command = BERTH, "drain", drained, "--apply", "--wait=200", "--kubeconfig", cluster.kubeconfig
    print(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    assert drained not in trains(3)
    first, second = steps("saved at")
    print(f"It saved at steps {first} and {second}.")
    assert 0 < first < second and steps("starting after") == [0, 0, first, first, second, second]
    assert cluster.api.get(f"{JOBS}/train").json()["status"].get("failed", 0) == 0
