"""`@isolated` runs a test in a network namespace that has only loopback, for tools that look for other addresses.

As a script, this file is the first program in such a namespace: it brings loopback up and runs pytest.
"""

import contextlib
import functools
import inspect
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

INSIDE = "REPRISE_TEST_IS_ISOLATED"
# From linux/sockios.h and linux/if.h.
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def isolated(test):
    """Runs the test in a pytest of its own, inside the namespace. Put it above any `parametrize`.

    The fixtures among its arguments are set up only inside. Those of `usefixtures` are set up outside first, so they
    can download a model.
    """
    if os.environ.get(INSIDE):
        assert_only_loopback()
        return test

    @functools.wraps(test)
    def outside(request, **_parameters):
        if reason := obstacle():
            pytest.skip(f"needs a network namespace with only loopback: {reason}")
        run_inside(request.node)

    names = ["request", *parameter_names(test)]
    outside.__signature__ = inspect.Signature([inspect.Parameter(it, inspect.Parameter.KEYWORD_ONLY) for it in names])
    return outside


def parameter_names(test):
    for mark in getattr(test, "pytestmark", []):
        if mark.name == "parametrize":
            names = mark.args[0]
            yield from names.replace(",", " ").split() if isinstance(names, str) else names


def assert_only_loopback():
    names = [name for _, name in socket.if_nameindex()]
    assert names == ["lo"], f"the namespace has the interfaces {names}"


def in_namespace(*arguments):
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", "--net", *as_root, sys.executable, __file__, *arguments]


@functools.cache
def obstacle():
    """Why this machine gives no such namespace, or None."""
    if sys.platform != "linux":
        return "only Linux has them"
    try:
        probe = subprocess.run(in_namespace("--version"), capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return "install util-linux, which has unshare"
    return (probe.stderr.strip() or "unshare failed").splitlines()[-1] if probe.returncode else None


def run_inside(node):
    # A proxy is out of reach, and clients would send even their requests for loopback to it.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {INSIDE: "1", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        log, report = Path(folder, "log"), Path(folder, "report.xml")
        test = f"{node.path}::{node.nodeid.partition('::')[2]}"
        command = in_namespace("-q", "-rP", "-p", "no:cacheprovider", f"--junit-xml={report}", test)
        # Not a pipe, which a process that the test left behind would hold open.
        with log.open("w") as out:
            process = subprocess.Popen(command, stdout=out, stderr=out, env=environment, start_new_session=True)
        try:
            status = process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output = log.read_text(errors="replace")
        if status != 0:
            pytest.fail(f"in the namespace, pytest ended with the status {status}:\n{output}", pytrace=False)
        print(output)
        if (skipped := ElementTree.parse(report).find(".//skipped")) is not None:
            pytest.skip(skipped.get("message"))


if __name__ == "__main__":
    import fcntl

    assert_only_loopback()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
