"""YuniKorn: an application's task groups. Sizes come from the real pods, since Berth makes no placeholders."""

from scheduler.model.groups import roles_with
from scheduler.model.objects import Terms
from scheduler.model.text import whole_number
from scheduler.workloads.conventions.base import Convention, Metadata, Reference, json_list, not_honoured

_YUNIKORN = "yunikorn.apache.org/"


def _read(meta: Metadata) -> Reference:
    text, role = meta.get(_YUNIKORN + "task-groups"), meta.get(_YUNIKORN + "task-group-name")
    if not (text or role):
        return Reference(terms=Terms(queue=meta.get(_YUNIKORN + "queue")))
    groups = json_list(_YUNIKORN + "task-groups", text) if text else []
    minimums = tuple((str(group.get("name")), whole_number("minMember", group.get("minmember"), 0)) for group in groups)
    terms = Terms(
        minimum=whole_number("the sum of minMember", sum(count for _, count in minimums)) if groups else None,
        subgroups=roles_with(minimums),
        queue=meta.get(_YUNIKORN + "queue", "queue").rpartition(".")[2],
        notes=not_honoured(meta.get, _YUNIKORN + "schedulingPolicyParameters"),
    )
    name = meta.get(_YUNIKORN + "app-id", "applicationId", "spark-app-selector")
    return Reference(name, terms, role=role, asks=True)


YUNIKORN = Convention(60, (_YUNIKORN,), _read)
