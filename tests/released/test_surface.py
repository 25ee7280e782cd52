import pytest

from tests.released.documented import pages, unlisted
from tests.released.surface import LISTING, surface

LISTED = LISTING.read_text().splitlines()
TO_MEND = "run python -m tests.released.surface"


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return set(surface(tmp_path_factory.mktemp("surface")))


def test_nothing_that_was_released_has_gone(present):
    assert [line for line in LISTED if line not in present] == []


def test_all_that_is_public_is_listed(present):
    assert sorted(present.difference(LISTED)) == [], TO_MEND


def test_every_documented_name_is_listed():
    assert unlisted(pages(), LISTED) == [], f"{TO_MEND}; teach it a kind of name that it then still lacks"


@pytest.mark.parametrize(
    ("known", "unknown", "reported"),
    [
        ("timing.bind_wait", "timing.nap", "timing.nap"),
        ("agent.driver", "agent.colour", "agent.colour"),
        ("berth queue", "berth dance", "command dance"),
        ("kubectl berth queue --csv", "kubectl berth queue --pods 2", "command queue --pods"),
        ("--demo", "--dreamy", "--dreamy"),
        ("GET /v1/explain/team/job", "GET /v1/dreams", "/v1/dreams"),
        ("age_seconds", "age_years", "age_years"),
        ("berth_moves_total", "berth_naps_total", "berth_naps_total"),
        ("berth.dev/gang", "berth.dev/band", "berth.dev/band"),
        ("berth.load(file)", "berth.unload(file)", "berth.unload"),
        ("BERTH_SERVER", "BERTH_WAITER", "BERTH_WAITER"),
        ("BerthNoLeader", "BerthNoSleep", "BerthNoSleep"),
    ],
)
def test_a_name_of_each_kind_is_noticed(known, unknown, reported):
    assert unlisted({"a.md": f"`{known}` and `{unknown}`"}, LISTED) == [f"a.md: {reported}"]
