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


@contextmanager
def binds_denied(plane, condition):
    """The real API server refuses to bind the pods whose `request.name` meets a CEL condition."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": f"!(request.name == 'probe' || {condition})", "message": "not today"}
    version = "admissionregistration.k8s.io/v1"
    policy = thing(
        version,
        "ValidatingAdmissionPolicy",
        "deny",
        {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
    )
    binding = thing(
        version, "ValidatingAdmissionPolicyBinding", "deny", {"policyName": "deny", "validationActions": ["Deny"]}
    )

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
