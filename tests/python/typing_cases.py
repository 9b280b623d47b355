"""What a user's type checker must infer. mypy reads this, and nothing runs it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from reprise import Answer, Chunk, Context, Engine, Model, Picture


@dataclass
class City:
    name: str


async def cases(model: Model, messages: list[dict[str, str]]) -> None:
    assert_type(model.chat(messages, temperature=0).text, str)
    assert_type(model.chat("Hi", schema=City).parsed, City)
    assert_type(model.chat(["Hi", "Ho"], schema=City), list[Answer[City]])
    assert_type(model.chat([messages, messages]), list[Answer[Any]])
    assert_type(await model.achat(messages, schema={"type": "object"}), Answer[Any])
    assert_type(model.generate([1, 2]), Answer[Any])
    assert_type(model.generate([[1], [2]]), list[Answer[Any]])
    assert_type(model.stream("Hi", schema=City).result().parsed, City)
    assert_type(await anext(model.stream_chat("Hi")), Chunk)
    with Engine(model, disk_cache=Path("cache"), disk_cache_size=1) as engine, Context(model) as context:
        assert_type(engine, Engine)
        assert_type(context.chat(messages, schema=City).parsed, City)
        assert_type(engine.chat("Hi", schema=City, n=2).choices, list[Answer[City]])
        assert_type(context.logits(), NDArray[np.float32])
    model.chat("Hi", temprature=0)  # type: ignore[call-overload]
    Model("x", threads="many")  # type: ignore[arg-type]


def pictures(image: Image, array: NDArray[np.uint8]) -> None:
    model = Model("x", mmproj=Path("mmproj.gguf"), image_tokens=64)
    assert_type(model.info.vision_encoder, Path | None)
    images = [Picture("cat.png", detail="low"), Picture(Path("cat.png")), Picture(b""), Picture(image), Picture(array)]
    assert_type(model.chat([{"role": "user", "content": "Hi", "images": images}]), Answer[Any])
    Model("x", mmproj=False)
    Model("x", mmproj=True)  # type: ignore[arg-type]
    Picture("cat.png", detail="best")  # type: ignore[arg-type]
