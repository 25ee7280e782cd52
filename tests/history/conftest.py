from contextlib import ExitStack, closing

import pytest

from tests.history.tape import Tape


@pytest.fixture
def new_tape(tmp_path):
    with ExitStack() as stack:
        yield lambda database=tmp_path / "history.db", **more: stack.enter_context(closing(Tape(database, **more)))


@pytest.fixture
def tape(new_tape):
    return new_tape()
