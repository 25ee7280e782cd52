"""The helper for training loops. tests/nodes has it answer a real API server."""

import sys

import pytest

import berth
from tests.tools import ROOT, run


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_STOP_FILE", str(tmp_path / "stop-at"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return tmp_path / "stop-at"


def test_it_asks_for_one_save_for_each_notice(file):
    assert (berth.stop_at(), berth.should_save(), berth.saved()) == (None, False, False)
    for text, saves in (("", False), ("2027-01-05T09:00:00Z", True), ("", False), ("2027-01-05T10:00:00Z", True)):
        file.write_text(text)
        assert berth.should_save() == saves
        berth.saved()
        assert not berth.should_save()
    assert berth.stop_at().isoformat() == "2027-01-05T10:00:00+00:00"


def test_a_pod_with_no_account_trains_on(file, monkeypatch, caplog):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setattr("berth.stopping._ACCOUNT", file.parent)
    assert not berth.saved()
    assert "could not be told" in caplog.text


def test_it_needs_only_the_standard_library():
    assert run(sys.executable, "-S", "-c", "import berth; print(berth.should_save())", cwd=ROOT).stdout == "False\n"
