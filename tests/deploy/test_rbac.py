import yaml

from scheduler.kube.kinds import WATCHED
from scheduler.kube.leftovers import WITH_TEMPLATES
from scheduler.kube.suspension import SUSPENDABLE
from scheduler.recorder.sources import OTHER_SOURCES, POD_SOURCE
from tests.tools import ROOT, program, run


def allowed(*values, scope="--no-hooks"):
    """To Berth's own account, and not to the agent's, the recorder's or the hook's, unless the scope says so."""
    options = ["--kube-version=v1.34.0", scope, *(f"--set={value}" for value in ("history.enabled=false", *values))]
    rendered = run(program("helm"), "template", ROOT / "deploy/berth", *options).stdout
    return {
        (verb, group, resource)
        for role in yaml.safe_load_all(rendered)
        if role and role["kind"] == "ClusterRole"
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_the_chart_lets_berth_list_and_watch_every_kind_that_it_watches():
    assert {(verb, kind.group, kind.plural) for kind in WATCHED for verb in ("list", "watch")} - allowed() == set()


def test_suspending_takes_the_right_to_patch_those_kinds_and_can_be_switched_off():
    needed = {("patch", kind.group, kind.plural) for kind in SUSPENDABLE.values()} | {("patch", "batch", "jobs/status")}
    assert allowed() - allowed("settings.suspend_jobs=false") == needed
    assert not needed & allowed("readOnly=true")


def test_hami_takes_the_right_to_lock_nodes():
    assert allowed("hami.enabled=true") - allowed() == {("get", "", "nodes")}
    assert ("patch", "", "nodes") in allowed("hami.enabled=true") - allowed("readOnly=true")


def test_serving_in_volcanos_place_takes_the_right_to_admit_its_pod_groups():
    assert allowed("extraSchedulerNames={volcano}") - allowed() == {("patch", "scheduling.volcano.sh", "podgroups")}


def test_the_uninstall_hook_may_list_every_controller_and_resume_jobs_though_suspending_is_off():
    needed = {("list", kind.group, kind.plural) for kind in WITH_TEMPLATES}
    needed |= {("patch", kind.group, kind.plural) for kind in SUSPENDABLE.values()}
    assert needed <= allowed("settings.suspend_jobs=false", scope="--show-only=templates/uninstall.yaml")


def test_the_recorder_may_list_and_watch_its_kinds_and_do_nothing_else():
    kinds = {(source.kind.group, source.kind.plural) for source in (*OTHER_SOURCES, POD_SOURCE)} | {("", "namespaces")}
    granted = allowed("history.enabled=true", scope="--show-only=templates/recorder.yaml")
    assert granted == {(verb, *kind) for kind in kinds for verb in ("list", "watch")}
