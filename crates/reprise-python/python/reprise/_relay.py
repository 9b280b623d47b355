"""Lets any number of coroutines, on any event loops, wait for the engine at the cost of one thread."""

import asyncio
import contextlib
import threading
import weakref
from typing import Any, Protocol

from . import _native


class Closable(Protocol):
    def close(self) -> None: ...


class _Alarm:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.rung = asyncio.Event()


_alarms: weakref.WeakValueDictionary[int, _Alarm] = weakref.WeakValueDictionary()
_readers: weakref.WeakKeyDictionary[asyncio.Task[Any], weakref.WeakSet[Closable]] = weakref.WeakKeyDictionary()
_has_thread = threading.Lock()


def _ring(key: int) -> None:
    if alarm := _alarms.get(key):
        with contextlib.suppress(RuntimeError):  # its loop is closed
            alarm.loop.call_soon_threadsafe(alarm.rung.set)


def _relay() -> None:
    while True:
        for key in _native.woken():
            _ring(key)


async def read(stream: _native.Stream, skips: bool) -> str | None:
    """`stream.next`, for a coroutine."""
    if _has_thread.acquire(blocking=False):
        threading.Thread(target=_relay, name="reprise-relay", daemon=True).start()
    # Other tasks get their turn even if the engine is faster than the reader.
    await asyncio.sleep(0)
    alarm = _alarms.setdefault(id(stream), _Alarm())
    while True:
        alarm.rung.clear()
        is_ready, piece = stream.poll(skips, id(stream))
        if is_ready:
            # Another task may wait for the same stream.
            alarm.rung.set()
            return piece
        await alarm.rung.wait()


def close_on_cancel(stream: Closable) -> None:
    """Closes a stream if this task is cancelled, whatever it awaits at the time."""
    if task := asyncio.current_task():
        if task not in _readers:
            _readers[task] = weakref.WeakSet()
            task.add_done_callback(_on_done)
        _readers[task].add(stream)


def _on_done(task: asyncio.Task[Any]) -> None:
    streams = list(_readers.pop(task))
    if task.cancelled():
        for stream in streams:
            stream.close()
