"""Threads, event loops, Ctrl-C, forks and the interpreter's exit."""

import _thread
import asyncio
import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import reprise
from conftest import TINY
from library import CHATS, ENDLESS, GREEDY, run_python, smol, tiny, wait_until

LONG_PROMPT = list(range(100, 6100))
SHORT = {"seed": 1, "max_tokens": 40, "ignore_eos": True}


@pytest.fixture
def engine():
    """Whatever a test starts on it must have been cancelled by the end."""
    with reprise.Engine(smol(), batch_size=16) as engine:
        yield engine
        wait_until(lambda: engine.stats().running == 0)
        assert 0 < engine.stats().computed_tokens < 2000
        assert engine.generate([504], max_tokens=1).usage.completion_tokens == 1


@contextlib.contextmanager
def ctrl_c(is_due):
    """Another thread presses it, which it can do only while the GIL is released."""
    thread = threading.Thread(target=lambda: (wait_until(is_due), _thread.interrupt_main()))
    with pytest.raises(KeyboardInterrupt) as caught:
        thread.start()
        yield caught
    thread.join()


@pytest.mark.parametrize("prompt", [LONG_PROMPT, "Once", ["Once", "Twice"]], ids=["prompt", "decoding", "batch"])
def test_ctrl_c_cancels_a_request(engine, prompt):
    with ctrl_c(lambda: engine.stats().computed_tokens > 4) as traceback:
        engine.generate(prompt, **ENDLESS)
    wait_until(lambda: engine.stats().running == 0)
    assert traceback.tb is not None


@pytest.mark.parametrize("call", ["process", "logits", "generate"])
def test_ctrl_c_leaves_a_context_usable(call):
    context, timer = reprise.Context(smol(), batch_size=16), threading.Timer(0.2, lambda: None)
    context.append(LONG_PROMPT)
    timer.start()
    with ctrl_c(lambda: not timer.is_alive()):
        getattr(context, call)()
    assert context.tokens == LONG_PROMPT
    assert context.generate(max_tokens=0).usage.cached_tokens < len(LONG_PROMPT) / 2
    context.rewind(2)
    assert context.logits().shape == (smol().info.vocab_size,)


def test_dropping_a_stream_cancels_it(engine):
    for _ in engine.stream("Once", **ENDLESS):
        break


def test_another_thread_can_close_a_stream(engine):
    stream = engine.stream("Once", **ENDLESS)
    next(stream)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(stream.result)
        stream.close()
    assert answer.result().finish_reason == "cancelled"


def test_closing_an_engine_ends_its_requests():
    with reprise.Engine(smol()) as engine:
        stream = engine.stream("Once", **ENDLESS)
        next(stream)
    with pytest.raises(reprise.ClosedError):
        stream.result()


@pytest.mark.parametrize("is_reading", [True, False])
def test_cancelling_a_task_cancels_its_request(engine, is_reading):
    stream = engine.stream("Once", **ENDLESS)

    async def read(started):
        async for _ in stream:
            started.set()
            if not is_reading:
                await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(read(started := asyncio.Event()))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert stream.result().finish_reason == "cancelled"


def test_the_event_loop_runs_during_a_long_prompt(engine):
    async def main():
        task = asyncio.create_task(engine.agenerate(LONG_PROMPT))
        while not engine.stats().computed_tokens:
            await asyncio.sleep(0.005)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0)

    asyncio.run(main())


def test_coroutines_get_transformers_answer():
    async def main():
        async with smol().stream_chat(CHATS[1]["messages"], **GREEDY) as stream:
            streamed = "".join([chunk.text async for chunk in stream])
        (batched,) = await smol().achat([CHATS[1]["messages"]], **GREEDY)
        return {streamed, batched.text, (await smol().achat(CHATS[1]["messages"], **GREEDY)).text}

    assert asyncio.run(main()) == {CHATS[1]["text"]}


def test_many_threads_and_loops_get_what_they_would_alone():
    model, prompts = tiny(), [[token, 7] for token in range(1, 41)]
    alone = [model.generate(prompt, **SHORT).tokens for prompt in prompts]
    root = reprise.Context(model)

    async def on_a_fork(prompt):
        context = root.fork()
        context.append(prompt)
        return await context.stream(**SHORT).aresult()

    async def together(start):
        return [answer.tokens for answer in await asyncio.gather(*map(start, prompts))]

    with ThreadPoolExecutor(8) as pool:
        starts = [on_a_fork, *[lambda prompt: model.agenerate(prompt, **SHORT)] * 2]
        loops = [pool.submit(asyncio.run, together(start)) for start in starts]
        assert list(pool.map(lambda prompt: model.generate(prompt, **SHORT).tokens, prompts)) == alone
        assert [loop.result() for loop in loops] == [alone] * 3


def test_threads_take_turns_on_a_context():
    context = reprise.Context(tiny())
    context.append([1])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: (len(context), context.generate(**SHORT))[1], range(8)))
    answers.sort(key=lambda answer: answer.usage.prompt_tokens)
    assert context.tokens == [1, *(token for answer in answers for token in answer.tokens)]
    assert len(context) == 1 + 8 * SHORT["max_tokens"]


BUSY = f"""
import asyncio, os, sys, threading, warnings, reprise
model = reprise.Model({TINY!r}, threads=2)
context = reprise.Context(model)
context.append([1])
streams = [model.stream([1], ignore_eos=True), context.stream(ignore_eos=True)]
for stream in streams:
    next(stream)
def work():
    while True:
        model.generate([2], ignore_eos=True)
threading.Thread(target=work, daemon=True).start()
asyncio.run(model.agenerate([3], max_tokens=1))
"""


def test_the_interpreter_exits_with_work_running():
    assert run_python("-c", BUSY + "print('done')") == "done\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused_and_exits():
    script = f"""{BUSY}
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    for call in (lambda: model.chat("Hi"), context.logits, streams[0].result, lambda: reprise.Model({TINY!r})):
        try:
            call()
        except reprise.ClosedError as error:
            print("spawn" in str(error), flush=True)
    context.close()
    del model, streams, stream
    sys.exit()
print(os.wait()[1], len(model.generate([1], max_tokens=3, ignore_eos=True).tokens))
"""
    assert run_python("-c", script).split() == ["True"] * 4 + ["0", "3"]
