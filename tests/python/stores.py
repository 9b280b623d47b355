"""A folder and a real S3 server as places for a disk cache, each of which can be stopped."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import pytest
from wire import connect, wait_until

KEY, SECRET, BUCKET = "reprise", "not-a-secret", "prefixes"
# The tests have a network namespace of their own, so these ports are free.
MASTER, FILER, ENDPOINT = "127.0.0.1:9333", "http://127.0.0.1:8888", "http://127.0.0.1:8333"


class Folder:
    def __init__(self, path):
        self.place = path / "store"

    def stop(self, _how):
        self.place.rename(self.place.with_name("gone"))
        self.place.write_text("no folder")


class Bucket:
    place = f"s3://{BUCKET}/reprise"

    def __init__(self, process):
        self.process = process

    def stop(self, how):
        """A server that is killed refuses connections, and one that is frozen leaves them hanging."""
        self.process.send_signal({"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}[how])


@contextlib.contextmanager
def seaweed(path):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": KEY, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = ["weed", "server", f"-dir={path}", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.port=9334"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=32", "-s3", f"-s3.config={path / 's3.json'}"]
    with (path / "weed.log").open("w") as log:
        process = subprocess.Popen(command, cwd=path, stdout=log, stderr=log)
    try:
        wait_until(lambda: "Start Seaweed S3 API Server" in (path / "weed.log").read_text())
        shell = ["weed", "shell", f"-master={MASTER}"]
        subprocess.run(shell, input=f"s3.bucket.create -name {BUCKET}\n", text=True, check=True, timeout=60)
        # It holds up writes for its first seconds, while it makes the bucket's volumes.
        for _ in range(8):
            with connect(FILER) as connection:
                connection.request("PUT", f"/buckets/{BUCKET}/ready", b"ready" * 1000)
                assert connection.getresponse().status == 201
        os.environ.update(
            AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_ENDPOINT=ENDPOINT, AWS_ALLOW_HTTP="true"
        )
        yield Bucket(process)
    finally:
        process.kill()
        process.wait()


def opened(kind, path):
    return seaweed(path) if kind == "bucket" else contextlib.nullcontext(Folder(path))
