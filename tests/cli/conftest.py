import sys

import pytest

from scheduler.cli.main import run as main


@pytest.fixture
def berth(monkeypatch, capsys, tmp_path):
    """The command, run in this process. It gives the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["berth", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, "".join(capsys.readouterr())

    return call
