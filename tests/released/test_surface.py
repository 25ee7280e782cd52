from tests.released.surface import LISTING, surface


def test_nothing_that_was_released_has_gone(tmp_path):
    present = set(surface(tmp_path))
    assert [line for line in LISTING.read_text().splitlines() if line not in present] == []
