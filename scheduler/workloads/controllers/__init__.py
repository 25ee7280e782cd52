"""What each kind of controller does: one file per kind, with its spec, its roles and its pods' labels and positions.

To add one, write a file here that defines a module-level `Controller`; it is found by itself. If it is watched, also
allow list and watch on it in deploy/berth/templates/rbac.yaml, and if it can be suspended, patch in suspension.yaml.
The uninstall hook's rights, in uninstall.yaml, need it too.
Start from stateful_set.py if the kind makes pods, and from cron_job.py if it makes another controller's object.
"""

from scheduler.model.pod import Pod
from scheduler.workloads.controllers.base import Controller
from scheduler.workloads.controllers.job import COMPLETION_INDEX
from scheduler.workloads.controllers.stateful_set import POD_INDEX
from scheduler.workloads.discovery import defined_in
from scheduler.workloads.positions import LEADING_ROLES as LEADING_ROLES
from scheduler.workloads.positions import Late as Late
from scheduler.workloads.positions import Lookup as Lookup
from scheduler.workloads.positions import Position, index_of

CONTROLLERS = {controller.stored_as or controller.kind: controller for controller in defined_in(__name__, Controller)}
CONTROLLER_PREFIXES = tuple(prefix for controller in CONTROLLERS.values() for prefix in controller.annotations)
_BY_LABEL = [(one.marker, one.locate) for one in CONTROLLERS.values() if one.marker and one.locate]
_BY_OWNER = {kind: one.locate for kind, one in CONTROLLERS.items() if one.locate and not one.marker}


def position(pod: Pod, lookup: Lookup) -> Position:
    """Labels come first, since an operator's pods are often owned by a Job or a StatefulSet that it made."""
    for marker, locate in _BY_LABEL:
        if pod.labels.get(marker) and (found := locate(pod, lookup)):
            return found
    owner = pod.owner
    if owner and owner.kind in _BY_OWNER and (found := _BY_OWNER[owner.kind](pod, lookup)):
        return found
    index = index_of(pod, COMPLETION_INDEX)
    return Position(
        owner.name if owner else "", lineage=owner, rank=index_of(pod, POD_INDEX) if index is None else index
    )
