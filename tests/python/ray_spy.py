"""Runs in each of Ray's workers, and tells the test what happens there through files in the folder RAY_SPY."""

import contextlib
import itertools
import os
import threading
from pathlib import Path

import reprise

# The first actor to get so many requests stops there, with earlier batches done and this one begun.
STOP_AT = 12


def install():
    folder = Path(os.environ["RAY_SPY"])
    load, native_engine = reprise.Model.__init__, reprise.Engine._engine
    requests = itertools.count(1)

    def noting_load(self, *arguments, **options):
        with (folder / "loads").open("a") as log:
            log.write(f"{os.getpid()} {options['threads']}\n")
        load(self, *arguments, **options)

    def stopping_once(self):
        if next(requests) == STOP_AT and (folder / "wants-victim").exists():
            with contextlib.suppress(FileExistsError):
                (folder / "victim").symlink_to(str(os.getpid()))
                threading.Event().wait()
        return native_engine(self)

    reprise.Model.__init__, reprise.Engine._engine = noting_load, stopping_once
