"""An answer as it is generated."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, Self

from . import _native
from ._answer import Answer, Chunk, read_answer, read_chunk
from ._closing import Closing
from ._errors import ClosedError
from ._schemas import T


class Stream(Closing, Generic[T]):
    """The chunks of an answer, for `for` and for `async for`.

    The request starts when it is first read. Closing or dropping the stream cancels it, and so do Ctrl-C and
    cancelling the task that reads. What was computed stays cached.
    """

    def __init__(self, submit: Callable[[], _native.Stream], schema: object) -> None:
        self._submit = submit
        self._schema = schema
        self._native: _native.Stream | None = None
        self._starting = threading.Lock()
        self._is_closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if (piece := self._read(skips=False)) is None:
            raise StopIteration
        return read_chunk(piece)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if (piece := await self._aread(skips=False)) is None:
            raise StopAsyncIteration
        return read_chunk(piece)

    def result(self) -> Answer[T]:
        """Waits for the rest, and returns the whole answer. After `close`, it is what had been read."""
        self._read(skips=True)
        return self._answer()

    async def aresult(self) -> Answer[T]:
        """`result`, for a coroutine."""
        await self._aread(skips=True)
        return self._answer()

    def close(self) -> None:
        """Cancels the request, and returns at once. Any thread may call it."""
        self._is_closed = True
        if self._native:
            self._native.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<reprise.Stream, {'closed' if self._is_closed else 'started' if self._native else 'not started'}>"

    def _start(self) -> _native.Stream | None:
        with self._starting:
            if not self._native and not self._is_closed:
                self._native = self._submit()
        if self._is_closed:
            self.close()
        return self._native

    def _read(self, skips: bool) -> str | None:
        with closed_on_failure([self]):
            native = self._native or self._start()
            return native.next(skips) if native else None

    async def _aread(self, skips: bool) -> str | None:
        # asyncio takes longer to import than all the rest.
        import asyncio

        from . import _relay

        _relay.close_on_cancel(self)
        with closed_on_failure([self]):
            native = self._native or await asyncio.to_thread(self._start)
            return await _relay.read(native, skips) if native else None

    def _answer(self) -> Answer[T]:
        if not self._native:
            raise ClosedError("the stream was closed before it started, so it has no answer")
        return read_answer(self._native.answer(), self._schema)


@contextlib.contextmanager
def closed_on_failure(streams: Sequence[Closing]) -> Iterator[None]:
    """A traceback keeps its streams alive, so being dropped would cancel them too late."""
    try:
        yield
    except BaseException:
        for stream in streams:
            stream.close()
        raise


def _start_all(streams: Sequence[Stream[T]]) -> None:
    for index, stream in enumerate(streams):
        try:
            stream._start()
        except Exception as error:
            error.add_note(f"in the batch's request {index}")
            raise


def gather(streams: Sequence[Stream[T]]) -> list[Answer[T]]:
    """Runs requests together. If one fails, all end."""
    with closed_on_failure(streams):
        _start_all(streams)
        return [stream.result() for stream in streams]


async def agather(streams: Sequence[Stream[T]]) -> list[Answer[T]]:
    import asyncio

    with closed_on_failure(streams):
        await asyncio.to_thread(_start_all, streams)
        return [await stream.aresult() for stream in streams]
