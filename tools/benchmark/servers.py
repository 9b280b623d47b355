"""Starts an engine's server on loopback, and sends it completions."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Json = dict[str, Any]


class Server:
    def __init__(self, port: int, pid: int) -> None:
        self.url, self.pid = f"http://127.0.0.1:{port}", pid

    def post(self, route: str, body: Json) -> Json:
        """The reply's JSON. A refusal raises `urllib.error.HTTPError`."""
        request = urllib.request.Request(
            self.url + route, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with OPENER.open(request, timeout=1800) as reply:
            answer: Json = json.load(reply)
        return answer

    def complete(self, prompt: str | list[int], tokens: int, **extra: Any) -> None:
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        usage = self.post("/v1/completions", body | extra)["usage"]
        sent = len(prompt) if isinstance(prompt, list) else 0
        if usage["completion_tokens"] < tokens or usage["prompt_tokens"] < sent:
            raise SystemExit(f"asked for {tokens} tokens after {sent or 'some text'}, got {usage}")

    def is_healthy(self) -> bool:
        try:
            OPENER.open(self.url + "/health", timeout=5).close()
        except OSError:
            return False
        return True

    def cpu_seconds(self) -> float:
        """The time that all its threads have run so far."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024


@contextlib.contextmanager
def serve(command: list[str], threads: int = THREADS, home: Path | None = None) -> Iterator[Server]:
    """Runs a server with an empty cache until the block ends. With a `home`, it saves its disk cache there."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port), "--threads", str(threads)]
    variables = os.environ | ({"REPRISE_HOME": str(home)} if home else {})
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        try:
            server, deadline = Server(port, process.pid), time.monotonic() + 300
            while not server.is_healthy():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{command[0]} did not start: {log.read()[-300:]!r}")
                time.sleep(0.01)
            yield server
            if home:
                process.terminate()
                process.wait(300)
        finally:
            process.kill()
            process.wait()
