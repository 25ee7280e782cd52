from contextlib import contextmanager

from tests.builders import template, thing
from tests.e2e.control_plane import PODS, collection
from tests.tools import eventually


def job(name, pods, gpus=8, *, notes=None, **options):
    pod = template(gpus, labels={"berth.dev/gang": name}, notes=notes, **options)
    return thing(
        "batch/v1",
        "Job",
        name,
        {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "template": pod},
    )


def denial(name, resource, condition):
    """A policy and its binding, which refuse to create what meets a CEL condition."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}
    check = {"expression": f"!({condition})", "message": "not today"}
    version, policy = (
        "admissionregistration.k8s.io/v1",
        {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
    )
    return (
        thing(version, "ValidatingAdmissionPolicy", name, policy),
        thing(version, "ValidatingAdmissionPolicyBinding", name, {"policyName": name, "validationActions": ["Deny"]}),
    )


@contextmanager
def binds_denied(plane, condition):
    """The real API server refuses to bind the pods whose `request.name` meets a CEL condition."""
    policy, binding = denial("deny", "pods/binding", f"request.name == 'probe' || {condition}")

    def denied():
        return (
            "not today"
            in plane.api.post(
                f"{PODS}/probe/binding", json={"metadata": {"name": "probe"}, "target": {"name": "n"}}
            ).text
        )

    plane.create(policy, binding)
    eventually(denied)
    yield
    for document in (binding, policy):
        plane.api.delete(collection(document) + "/deny")
    eventually(lambda: not denied())


def prepare(plane):
    for name, value in (("high", 1000), ("low", -1)):
        document = {"metadata": {"name": name}, "value": value}
        plane.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", json=document).raise_for_status()
    # The tests run the chart's containers themselves, so its Deployment is to make no pods.
    of_chart = "request.namespace == 'berth' && object.metadata.?ownerReferences[0].kind.orValue('') == 'ReplicaSet'"
    plane.create(*denial("no-chart-pods", "pods", of_chart))
    plane.created.clear()
