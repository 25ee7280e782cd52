"""Six hours of samples in a real Prometheus, read as of their end."""

import math

import pytest

from scheduler.dcgm.monitor import Monitor
from scheduler.model.gpu_use import Holder
from scheduler.model.use_options import GpuUseOptions
from tests.dcgm.exporter import ENGINE, MEMORY, OWN_POD, PERCENT, Gpu, Prometheus, of_pod, uuid_of

HOUR, NOW = 3600, 1_700_000_000
BEGAN = NOW - 6 * HOUR


def renamed(labels):
    return OWN_POD | {f"exported_{key}": text for key, text in labels.items()}


def old_names(name):
    return {"pod_name": name, "pod_namespace": "default", "container_name": "main"}


def mig(name, instance):
    return of_pod(name, GPU_I_PROFILE="1g.10gb", GPU_I_ID=str(instance))


def cluster(ago):
    """Each case has a node of its own."""
    yield Gpu("plain", 0, 0, of_pod("plain"))
    yield Gpu("renamed", 0, 0, renamed(of_pod("renamed")), host_label="Hostname")
    yield Gpu("old", 0, 0, old_names("old-names") | OWN_POD, host_label="Hostname")
    yield Gpu("coarse", 0, 0.01, of_pod("coarse"), metrics=(PERCENT,))
    yield Gpu("coarse", 1, 0.5, of_pod("coarse-busy"), metrics=(PERCENT,))
    yield Gpu("free", 0, 0, OWN_POD)
    yield Gpu("mig", 0, 0, mig("mig-idle", 7), metrics=(ENGINE, MEMORY))
    yield Gpu("mig", 0, 0.9, mig("mig-busy", 8), metrics=(ENGINE, MEMORY))
    yield from (Gpu("one", index, 0.8 * (index == 3), of_pod("one-of-four")) for index in range(4))
    yield from (Gpu("half", index, 0, of_pod("half-labelled") if index < 2 else {}) for index in range(4))
    yield from (Gpu("twice", 0, 0, of_pod("scraped-twice", replica=replica)) for replica in "ab")
    yield Gpu("sliced", 0, 0.9, metrics=(PERCENT,))
    yield Gpu("sliced", 0, 0, of_pod("unfound", pod_uid="unfound", vgpu="0"), metrics=(PERCENT,))
    yield from (Gpu("sliced", 1, 0, of_pod(name, vgpu=name[-1])) for name in ("sharer-0", "sharer-1"))
    yield from (Gpu("hami", index, 0.7 * index, of_pod("hami-busy") if index == 0 else {}) for index in range(2))
    yield Gpu("namesake", 0, 0, of_pod("namesake", pod_uid="an-earlier-one"))
    yield Gpu("elsewhere", 0, 0, of_pod("plain", "other"))
    yield from (Gpu("moved", 0, 0, of_pod("moved")), Gpu("moved-to", 0, 0.9, of_pod("moved")))
    yield Gpu("nan", 0, math.nan, of_pod("not-a-number"))
    yield Gpu("blank", 0, 9223372036854775794, of_pod("blank"))
    yield Gpu("stopped", 0, 0.9 * (ago > 2 * HOUR), of_pod("stopped"))
    yield Gpu("blip", 0, 0.9 * (ago == 1200), of_pod("blip"))
    yield Gpu("light", 0, 0.1, of_pod("light"), mebibytes=9000 if ago == 600 else 4000)
    yield Gpu("c", 0, 0, of_pod("in-two", cluster="here"))
    yield Gpu("d", 0, 0.9, of_pod("in-two", cluster="there"))
    if not 1200 < ago < 2400:
        yield Gpu("gap", 0, 0, of_pod("gap"))
    if ago > 200:
        yield Gpu("stale", 0, 0, of_pod("stale"))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    past = [(at, list(cluster(NOW - at))) for at in range(BEGAN, NOW + 1, 30)]
    with Prometheus(tmp_path_factory.mktemp("prometheus"), past=past) as server:
        yield server


def holder(name, devices=1, started=BEGAN, **more):
    return Holder("default", name, devices, started, started, **more)


def monitor(prometheus, **options):
    return Monitor(GpuUseOptions(prometheus_url=prometheus.url, **options))


def read(prometheus, one, **options):
    use = monitor(prometheus, **options).read({one.name: one, "beside": holder("mig-busy")}, NOW + 10)
    assert not use.trouble or options
    return use.pods.get(one.name)


def hours_quiet(use):
    return use.quiet_since and (use.sampled - use.quiet_since) / HOUR


@pytest.mark.parametrize("name", ["plain", "renamed", "old-names", "coarse", "mig-idle", "sharer-0", "sharer-1"])
def test_every_spelling_of_an_idle_pod_is_found_at_the_first_reading(prometheus, name):
    assert 0.8 * 6 <= hours_quiet(read(prometheus, holder(name))) <= 6


@pytest.mark.parametrize(
    ("one", "mean", "busiest"),
    [(holder("coarse-busy"), 0.5, 0.5), (holder("one-of-four", 4), 0.2, 0.8), (holder("moved"), 0.45, 0.9)],
)
def test_a_pod_is_as_busy_as_its_busiest_gpu(prometheus, one, mean, busiest):
    use = read(prometheus, one)
    assert (use.quiet_since, use.mean, use.busiest) == (None, pytest.approx(mean), pytest.approx(busiest))


UNMEASURED = {
    "no series names it": holder("absent"),
    "half its GPUs have lost their labels": holder("half-labelled", 4),
    "two scrapes of one GPU are not two GPUs": holder("scraped-twice", 2),
    "the series has another pod's UID": holder("namesake"),
    "it started after the samples": holder("plain", started=NOW - 5),
    "its value is no number": holder("not-a-number"),
    "its value is DCGM's blank": holder("blank"),
    "its last sample is old": holder("stale"),
}


@pytest.mark.parametrize("one", UNMEASURED.values(), ids=UNMEASURED)
def test_no_data_is_neither_idle_nor_busy(prometheus, one):
    assert read(prometheus, one) is None


def test_a_zero_for_a_pod_on_a_busy_shared_card_is_not_believed(prometheus):
    assert read(prometheus, holder("unfound")).quiet_since is None


def test_where_berth_chose_the_cards_those_count_and_the_labels_do_not(prometheus):
    assert read(prometheus, holder("hami-busy", card_ids=(uuid_of("hami", 1),))).quiet_since is None
    assert read(prometheus, holder("hami-idle", card_ids=(uuid_of("hami", 0),))).quiet_since


@pytest.mark.parametrize(("name", "least", "most"), [("stopped", 1.6, 2), ("blip", 0.25, 1 / 3), ("gap", 0.25, 1 / 3)])
def test_the_time_counts_from_the_last_use_or_the_last_gap(prometheus, name, least, most):
    assert least <= hours_quiet(read(prometheus, holder(name))) <= most


def test_later_readings_go_on_from_the_first_with_two_queries_each(prometheus):
    reader, holders = monitor(prometheus), {name: holder(name) for name in ("plain", "blip", "gap")}
    first, asked = reader.read(holders, NOW - 3000), prometheus.queries_answered()
    for ago in range(2940, 2300, -60):
        use = reader.read(holders, NOW - ago)
    assert prometheus.queries_answered() - asked == 2 * 11
    assert use.pods["plain"].quiet_since == first.pods["plain"].quiet_since
    after_a_pause = reader.read(holders, NOW)
    assert [name for name, use in after_a_pause.pods.items() if use.quiet_since] == ["plain"]


def test_the_peaks_are_those_of_the_last_hour(prometheus):
    peaks = read(prometheus, holder("light")).peaks
    assert (peaks.activity, peaks.mebibytes, peaks.devices) == (0.1, 9000, 1)
    assert read(prometheus, holder("one-of-four", 4)).peaks.devices == 1
    assert read(prometheus, holder("light", started=NOW - 1800)).peaks is None


def test_labels_choose_one_cluster_and_stay_text(prometheus):
    assert read(prometheus, holder("in-two")).quiet_since is None
    assert read(prometheus, holder("in-two"), labels={"cluster": "here"}).quiet_since
    hostile = monitor(prometheus, labels={"cluster": 'x"} or vector(0) # \\ SERIES é'}).read(
        {"a": holder("plain")}, NOW
    )
    assert "has no sample" in hostile.trouble


def test_a_prometheus_that_has_stopped_scraping_is_reported(prometheus):
    use = monitor(prometheus).read({"plain": holder("plain")}, NOW + 200)
    assert (use.pods, "no sample from the last 150 s" in use.trouble) == ({}, True)
