"""Runs a state machine."""

import os
import time

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test


def run_machine(machine, examples):
    """With BERTH_SOAK_SECONDS, it goes on with fresh seeds for that long."""
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=30))
    end = time.monotonic() + float(os.environ.get("BERTH_SOAK_SECONDS", 0))
    while time.monotonic() < end:
        fresh = settings(derandomize=False, max_examples=100, print_blob=True, phases=[Phase.generate])
        run_state_machine_as_test(machine, settings=fresh)


def assert_notices(machine, monkeypatch, patches, steps, complaint):
    """The steps pass as the code stands, and fail so with the patches."""

    def play():
        played = machine()
        for name, *arguments in steps:
            getattr(played, name)(*arguments)
        played.teardown()

    play()
    for (where, name), faulty in patches.items():
        monkeypatch.setattr(where, name, faulty)
    with pytest.raises(AssertionError, match=complaint):
        play()
