import subprocess
import sys

import pytest

CLOSED = "unable to perform operation on <TCPTransport closed=True reading=False 0x1>; the handler is closed"
REPORT = """
import sys, uvloop
from scheduler.runtime.logs import configure_logging
configure_logging()
uvloop.new_event_loop().call_exception_handler({"message": sys.argv[1], "exception": RuntimeError(sys.argv[2])})
"""


@pytest.mark.parametrize(
    ("message", "error", "logged"),
    [
        ("Fatal error on SSL protocol", CLOSED, False),
        ("Fatal error on SSL protocol", "something else", True),
        ("Exception in callback", CLOSED, True),
    ],
)
def test_a_handshake_that_was_abandoned_is_no_error(message, error, logged):
    ran = subprocess.run([sys.executable, "-c", REPORT, message, error], capture_output=True, text=True, check=True)
    assert ('"level": "error"' in ran.stderr) == logged
