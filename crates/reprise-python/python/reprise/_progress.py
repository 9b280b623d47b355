"""Showing how far a load has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_REDRAW_SECONDS = 0.1
_NAME_WIDTH = 40


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How many of a file's bytes are done. A resumed download starts above 0."""

    activity: str
    """`downloading` or `quantizing`."""
    file: str
    done: int
    total: int


class _Line:
    """One line on stderr, drawn over itself."""

    def __init__(self) -> None:
        self._width = 0
        self._drawn_at = float("-inf")

    def show(self, progress: Progress) -> None:
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._drawn_at = time.monotonic()
            # A repository names its files, and must not send control codes to the terminal.
            name = "".join(filter(str.isprintable, progress.file))[-_NAME_WIDTH:]
            share = progress.done / max(progress.total, 1)
            self._draw(f"{progress.activity} {name}: {share:.0%} of {progress.total / 1e6:,.0f} MB")

    def clear(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        print(f"\r{text:{self._width}}", end="\r", file=sys.stderr, flush=True)
        self._width = len(text)


@contextlib.contextmanager
def reporting(progress: Callable[[Progress], object] | bool | None) -> Iterator[Callable[[str, str, int, int], object]]:
    line = _Line()
    if progress is None:
        progress = sys.stderr is not None and sys.stderr.isatty()
    show = progress if callable(progress) else line.show if progress else lambda _: None
    try:
        yield lambda activity, file, done, total: show(Progress(activity=activity, file=file, done=done, total=total))
    finally:
        line.clear()
