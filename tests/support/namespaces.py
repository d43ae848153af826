"""Network namespaces that hold only loopback, for programs that would otherwise look outside."""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

_AS_ROOT = os.geteuid() == 0
_CLONE_NEWNET = 0x40000000


def fresh():
    """The start of a command that runs in a new namespace."""
    command = ["unshare", "--net", *["--map-root-user"] * (not _AS_ROOT)]
    command += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if absent := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        _give_up(f"{' and '.join(absent)} not installed")
    if (tried := subprocess.run([*command, "true"], capture_output=True, text=True)).returncode:
        _give_up(tried.stderr.strip())
    return command


def of(pid):
    """The start of a command that runs in the namespace of a process."""
    as_user = [] if _AS_ROOT else ["--user", "--preserve-credentials"]
    return ["nsenter", f"--target={pid}", "--net", *as_user]


@contextmanager
def entered(pid):
    """Move this thread there, and with it each thread and process that it starts meanwhile."""
    if not _AS_ROOT:
        _give_up("only root can enter one and return")
    with (
        Path("/proc/thread-self/ns/net").open() as home,
        Path(f"/proc/{pid}/ns/net").open() as away,
    ):
        _move_to(away)
        try:
            yield
        finally:
            _move_to(home)


def _move_to(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


def _give_up(cause):
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"this is tested only in a loopback-only network namespace: {cause}")
