import pytest
import yaml

from tests.tools import ROOT, program, run


def rendered(kind, *values, version="1.34.0"):
    options = [f"--kube-version={version}", *(f"--set={value}" for value in values)]
    text = run(program("helm"), "template", ROOT / "deploy/berth", *options).stdout
    return next(found for found in yaml.safe_load_all(text) if found and found["kind"] == kind)


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.33", "v1.33.0"),
        ("v1.33", "v1.33.0"),
        ("1.33.2", "v1.33.2"),
        ("v1.33.5-gke.1080000", "v1.33.5"),
        ("v1.31.4+k3s1", "v1.31.4"),
    ],
)
def test_kube_scheduler_gets_a_tag_that_exists_however_the_version_is_spelt(version, tag):
    containers = rendered("Deployment", version=version)["spec"]["template"]["spec"]["containers"]
    assert containers[1]["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_every_port_that_is_reached_from_outside_the_pod_listens_on_both_families():
    extender = "kubeScheduler.enabled=false", "tls.secretName=tls"
    settings = yaml.safe_load(rendered("ConfigMap", *extender)["data"]["settings.yaml"])
    assert settings["security"]["extender_host"] == "::"
    assert "--host=::" in rendered("Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]


def agent(*values):
    pod = rendered("DaemonSet", "agent.enabled=true", *values)["spec"]["template"]
    return pod["metadata"].get("annotations"), pod["spec"], pod["spec"]["containers"][0]


def test_by_default_the_agent_gets_its_driver_from_nvidias_runtime():
    annotations, spec, container = agent()
    assert (annotations, spec["runtimeClassName"]) == (None, "nvidia")
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in container["env"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_with_nri_the_agent_asks_by_annotation_and_names_no_runtime_class():
    annotations, spec, container = agent("agent.driver=nri")
    assert annotations == {f"nvidia.cdi.k8s.io/container.{container['name']}": "management.nvidia.com/gpu=all"}
    assert "runtimeClassName" not in spec
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_on_gke_the_agent_mounts_the_hosts_driver_and_selects_by_gkes_label():
    _, spec, container = agent("agent.driver=gke", "agent.nodeSelector.pool=a3")
    assert spec["nodeSelector"] == {"cloud.google.com/gke-gpu": "true", "pool": "a3"}
    assert "runtimeClassName" not in spec
    assert spec["volumes"][-1]["hostPath"]["path"] == "/home/kubernetes/bin/nvidia"
    driver = container["volumeMounts"][-1]["mountPath"]
    assert container["args"] == ["agent", f"--nvidia-smi={driver}/bin/nvidia-smi"]
    assert {"name": "LD_LIBRARY_PATH", "value": f"{driver}/lib64"} in container["env"]
    # The API server refuses a privileged container that also forbids escalation.
    assert container["securityContext"] == {"runAsUser": 0, "privileged": True, "readOnlyRootFilesystem": True}


def test_the_policy_for_gpu_pods_is_off_by_default_and_always_spares_kube_system():
    def exempt(*values):
        options = ["--kube-version=1.34", "--show-only=templates/tenants.yaml", *(f"--set={one}" for one in values)]
        documents = yaml.safe_load_all(run(program("helm"), "template", ROOT / "deploy/berth", *options).stdout)
        policies = (one for one in documents if one["kind"] == "ValidatingAdmissionPolicy")
        scopes = (one["spec"]["matchConstraints"] for one in policies if one["metadata"]["name"].endswith("gpu-pods"))
        return [scope["namespaceSelector"]["matchExpressions"][0]["values"] for scope in scopes]

    assert exempt() == []
    assert exempt("gpuPolicy.enabled=true") == [["kube-system", "gpu-operator"]]
    assert exempt("gpuPolicy.enabled=true", "gpuPolicy.exemptNamespaces={cni}") == [["kube-system", "cni"]]


def test_kube_scheduler_gets_its_gates_and_flags():
    values = "kubeScheduler.featureGates.DRAConsumableCapacity=true", "kubeScheduler.extraArgs={--v=4}"
    command = rendered("Deployment", *values)["spec"]["template"]["spec"]["containers"][1]["command"]
    assert command[-2:] == ["--feature-gates=DRAConsumableCapacity=true", "--v=4"]


def test_with_postgresql_the_recorder_has_no_volume_and_only_it_has_the_password():
    text = run(
        program("helm"), "template", ROOT / "deploy/berth", "--kube-version=1.34.0", "--set=history.databaseSecret=pg"
    ).stdout
    naming_it = [found for found in yaml.safe_load_all(text) if found and "'name': 'pg'" in str(found)]
    assert [found["metadata"]["name"] for found in naming_it] == ["release-name-berth-recorder"]
    assert "PersistentVolumeClaim" not in text
