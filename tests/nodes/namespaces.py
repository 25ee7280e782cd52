"""Runs a command in namespaces that end with it, and whose network leads nowhere."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.tools import Missing

CONFINE = ["sh", str(Path(__file__).with_name("confine.sh"))]
_IDS = "0 0 70000"
"""With root alone mapped, runc cannot mount /dev/pts, and no container can be another user."""


def confined(*command, **options):
    """Returns its exit status."""
    once_mapped = ["unshare", "--user", "sh", "-c", 'echo >&0 && read -r _ && exec "$@" </dev/null', "sh"]
    ours, theirs = socket.socketpair()
    with ours, subprocess.Popen([*once_mapped, *CONFINE, "--net", *command], stdin=theirs, **options) as child:
        theirs.close()
        try:
            if ours.recv(1):
                for file in ("uid_map", "gid_map"):
                    Path(f"/proc/{child.pid}/{file}").write_text(_IDS)
                ours.send(b"\n")
            return child.wait()
        finally:
            child.kill()


def check_namespaces():
    if sys.platform != "linux" or os.geteuid():
        raise Missing("it needs root on Linux, to map a range of users into a namespace")
    try:
        if status := confined("true"):
            raise Missing(f"this machine does not allow the namespaces (exit status {status})")
    except OSError as error:
        raise Missing(f"this machine does not allow the namespaces ({error})") from error
