"""Pictures in messages, and their way into the `image_url` parts that the engine reads.

Messages may be the JSON of an application's own clients. So only objects that JSON cannot spell open a file. A string
goes on to the engine, which takes a data URL and refuses any other.
"""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ._errors import PictureError
from ._picture_files import Unreadable, file_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

PART_TYPES = ("image_url", "input_image", "image")
# Where OpenAI and transformers keep the picture in such a part.
SOURCE_KEYS = ("image_url", "image", "path", "url", "base64")
# How PNG, JPEG, WebP, GIF and BMP files start in base64, which Ollama and transformers take without a URL around it.
BARE_BASE64 = re.compile("iVBORw0KGgo|/9j/|UklGR|R0lGOD|Qk[0-3]")
# The engine knows a file by its content, so the URL needs no media type.
DATA_URL = "data:;base64,"


class Picture:
    """A picture for a message's `content` or `images`: a path, a file's bytes, a PIL image or an array of uint8.

    It is read once, here. The `detail` "low" gives it fewer tokens.
    """

    def __init__(
        self,
        source: "str | os.PathLike[str] | bytes | Image | NDArray[np.uint8]",
        *,
        detail: Literal["auto", "low", "high"] | None = None,
    ) -> None:
        self._url = _url(Path(source) if isinstance(source, str) else source, "the picture")
        self._detail = detail

    def __repr__(self) -> str:
        size = len(self._url.removeprefix(DATA_URL).rstrip("=")) * 3 // 4
        return f"<reprise.Picture of {size:,} bytes>"


def inlined(messages: Sequence[Any]) -> Sequence[Any]:
    """The messages with their pictures as data URLs. What has another shape is left for the engine to judge."""
    return [_message(it, index) for index, it in enumerate(messages)] if _is_list(messages) else messages


def _message(message: Any, index: int) -> Any:
    if hasattr(message, "model_dump") and (listed := getattr(message, "images", None)):
        # Ollama's SDK would itself open a string that is a path.
        fields = message.model_dump(mode="json", exclude_none=True, exclude={"images"})
        message = fields | {"images": [getattr(image, "value", image) for image in listed]}
    if not isinstance(message, Mapping):
        return message
    content, images = message.get("content"), message.get("images")
    if images is not None and not _is_list(images):
        raise PictureError(f"`images` of messages[{index}] has the type {type(images).__name__}; give a list")
    if not images and not _is_list(content) and not isinstance(content, Picture):
        return message

    parts = [image if _is_picture(image) else {"type": "image", "image": image} for image in images or ()]
    if isinstance(content, str):
        parts += [{"type": "text", "text": content}] if content else []
    elif content is not None:
        parts += content if _is_list(content) else [content]
    places = [place for place, part in enumerate(parts) if _is_picture(part)]
    for number, place in enumerate(places, start=1):
        parts[place] = _part(parts[place], f"picture {number} of messages[{index}]")
    return {key: value for key, value in message.items() if key != "images"} | {"content": parts}


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview)


def _is_picture(part: object) -> bool:
    return isinstance(part, Picture) or isinstance(part, Mapping) and part.get("type") in PART_TYPES


def _part(part: Picture | Mapping[str, Any], name: str) -> Mapping[str, Any]:
    source: Any = part
    detail = None
    if isinstance(part, Mapping):
        source, detail = next((part[key] for key in SOURCE_KEYS if part.get(key) is not None), None), part.get("detail")
    if isinstance(source, Mapping):
        source, detail = source.get("url"), source.get("detail", detail)
    if isinstance(source, Picture):
        source, detail = source._url, detail or source._detail
    if source is None:
        raise PictureError(f"{name} is missing from its part; put it under `image` or `image_url`")
    return {"type": "image_url", "image_url": {"url": _url(source, name)} | ({"detail": detail} if detail else {})}


def _url(source: object, name: str) -> str:
    if isinstance(source, str):
        return DATA_URL + source if BARE_BASE64.match(source) else source
    try:
        return DATA_URL + base64.b64encode(file_of(source)).decode()
    except Unreadable as problem:
        raise PictureError(f"{name} {problem}") from problem.__cause__
