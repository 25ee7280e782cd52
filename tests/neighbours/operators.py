"""Starts each operator as its project would, but with no election, and on loopback."""

import base64
from contextlib import ExitStack, contextmanager

from tests.builders import thing
from tests.neighbours.programs import Neighbour, standing, webhooks
from tests.tools import eventually, free_port


def _address():
    return f"127.0.0.1:{free_port()}"


def configuration(one, api_version, **more):
    """In the form that JobSet, LeaderWorkerSet, Trainer and Kueue share."""
    return {
        "apiVersion": api_version,
        "kind": "Configuration",
        "leaderElection": {"leaderElect": False},
        "health": {"healthProbeBindAddress": _address()},
        "metrics": {"bindAddress": _address()},
        "webhook": {"host": "127.0.0.1", "port": one.webhook_port},
    } | more


@contextmanager
def _configured(plane, name, api_version, certificates="internalCertManagement", mounts=None, **more):
    one = Neighbour(plane, name)
    config = configuration(one, api_version, **{certificates: {"enable": False}}, **more)
    if certificates == "internalCertManagement":
        config["webhook"]["certDir"] = str(one.certificates)
    mounts = mounts and dict.fromkeys(mounts, one.certificates)
    with one.run(f"--config={one.file('config.yaml', config)}", mounts=mounts), one.admitting():
        yield one


def job_set(plane):
    return _configured(plane, "jobset", "config.jobset.x-k8s.io/v1alpha1")


def leader_worker_set(plane):
    return _configured(plane, "lws", "config.lws.x-k8s.io/v1alpha1")


@contextmanager
def grove(plane):
    """With its backend for KAI, which needs that project's CRDs and not its scheduler."""
    one = Neighbour(plane, "grove")
    loopback = {"bindAddress": "127.0.0.1"}
    webhook = {"port": one.webhook_port, "serverCertDir": str(one.certificates), "certProvisionMode": "manual"}
    config = {
        "apiVersion": "operator.config.grove.io/v1alpha1",
        "kind": "OperatorConfiguration",
        "leaderElection": {"enabled": False},
        "server": {
            "webhooks": loopback | webhook,
            "healthProbes": loopback | {"port": free_port()},
            "metrics": loopback | {"port": free_port()},
        },
        "topologyAwareScheduling": {"enabled": True},
        "scheduler": {"profiles": [{"name": "kai-scheduler"}], "defaultProfileName": "kai-scheduler"},
    }
    arguments = f"--config={one.file('config.yaml', config)}"
    # It makes no pods until its ServiceAccount has a token.
    tokens = ["--controllers=serviceaccount-token", f"--service-account-private-key-file={plane.folder}/sa.key"]
    tokens += ["--secure-port=0", "--leader-elect=false", f"--kubeconfig={plane.kubeconfig}"]
    with (
        plane.spawn("kube-controller-manager", *tokens),
        one.run(arguments, GROVE_INIT_CONTAINER_IMAGE="example.com/init"),
        one.admitting(),
    ):
        yield one


def trainer(plane):
    return _configured(plane, "trainer", "config.trainer.kubeflow.org/v1alpha1", "certManagement")


def kueue(plane, **more):
    more = {"integrations": {"frameworks": ["batch/job"]}, "featureGates": {"VisibilityOnDemand": False}} | more
    return _configured(plane, "kueue", "config.kueue.x-k8s.io/v1beta2", mounts=["/etc/kueue/metrics/certs"], **more)


def mpi_operator(plane):
    return Neighbour(plane, "mpi-operator").run("--lock-namespace=default")


def volcano_controllers(plane, *flags):
    return Neighbour(plane, "volcano-controllers").run(
        f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", *flags
    )


def volcano_queues():
    """Its scheduler would make these."""
    queues = {"root": {"weight": 1}, "default": {"weight": 1, "parent": "root"}}
    return [
        thing("scheduling.volcano.sh/v1beta1", "Queue", name, spec, namespace="", uid=None)
        for name, spec in queues.items()
    ]


@contextmanager
def kuberay(plane, dashboard):
    """Its calls to a head's dashboard go to that address instead."""
    one = Neighbour(plane, "kuberay")
    one.webhook_port = 9443
    flags = (
        "--enable-leader-election=false",
        f"--metrics-addr={_address()}",
        f"--health-probe-bind-address={_address()}",
    )
    with one.run(*flags, ENABLE_WEBHOOKS="true", HTTP_PROXY=dashboard), one.admitting():
        yield one


@contextmanager
def training_operator(plane, *flags):
    """It insists on making its own certificate, for its Service's name. This mounts that, as a kubelet would."""
    one, name = Neighbour(plane, "training-operator"), "training-operator"
    (hooks,) = webhooks(name)
    for hook in hooks["webhooks"]:
        hook["clientConfig"]["service"] |= {"namespace": "default", "port": one.webhook_port}
    service = thing("v1", "Service", name, {"type": "ExternalName", "externalName": "localhost"}, uid=None)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"{name}-webhook-cert"}}
    flags += tuple(f"--enable-scheme={kind}" for kind in ("pytorchjob", "tfjob"))
    flags += f"--metrics-bind-address={_address()}", f"--health-probe-bind-address={_address()}"
    for file in one.certificates.iterdir():
        file.unlink()
    mounts = {"/tmp/k8s-webhook-server/serving-certs": one.certificates}
    with ExitStack() as stack:
        stack.enter_context(standing(plane, service, secret, hooks))
        port = f"--webhook-server-port={one.webhook_port}"
        stack.enter_context(one.run(*flags, port, mounts=mounts, MY_POD_NAMESPACE="default"))
        made = eventually(
            lambda: plane.api.get(f"/api/v1/namespaces/default/secrets/{name}-webhook-cert").json().get("data")
        )
        for file in ("tls.key", "tls.crt"):
            (one.certificates / file).write_bytes(base64.b64decode(made[file]))
        one.await_port(one.webhook_port)
        yield one


def kueue_queues(gpus, flavor=None):
    """One LocalQueue, called team."""
    api, whole_cluster = "kueue.x-k8s.io/v1beta2", {"namespace": "", "uid": None}
    quotas = {"nvidia.com/gpu": gpus, "cpu": 10**7, "memory": "100Pi"}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    group = {"coveredResources": list(quotas), "flavors": [{"name": "gpus", "resources": resources}]}
    return [
        thing(api, "ResourceFlavor", "gpus", flavor or {}, **whole_cluster),
        thing(api, "ClusterQueue", "all", {"namespaceSelector": {}, "resourceGroups": [group]}, **whole_cluster),
        thing(api, "LocalQueue", "team", {"clusterQueue": "all"}, uid=None),
    ]
