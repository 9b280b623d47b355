"""Pictures in messages, and their way into the `image_url` parts that the engine reads.

Messages may be the JSON of an application's own clients. So only objects that JSON cannot spell are converted, and only
they open a file. All else goes on as it is, to the engine or into a saved file.
"""

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ._errors import PictureError
from ._picture_files import Unreadable, file_of, has_pixels

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

PART_TYPES = ("image_url", "input_image", "image")
# Where OpenAI and transformers keep the picture in such a part.
SOURCE_KEYS = ("image_url", "image", "path", "url", "base64")
# The engine knows a file by its content, so the URL needs no media type.
DATA_URL = "data:;base64,"


class Picture:
    """A picture for a message's `content` or `images`: a path, a data URL, bytes, a PIL image or an array of uint8.

    It is read once, here. The `detail` "low" gives it fewer tokens.
    """

    def __init__(
        self,
        source: "str | os.PathLike[str] | bytes | Image | NDArray[np.uint8]",
        *,
        detail: Literal["auto", "low", "high"] | None = None,
    ) -> None:
        if isinstance(source, str) and source.startswith(("http:", "https:")):
            raise PictureError("the picture is a URL, and nothing is fetched; download it first")
        is_path = isinstance(source, str) and not source.startswith("data:")
        self._url: str = _url(Path(str(source)) if is_path else source, "the picture")
        self._detail = detail

    def __repr__(self) -> str:
        size = len(self._url.partition(",")[2].rstrip("=")) * 3 // 4
        return f"<reprise.Picture of {size:,} bytes>"


def inlined(messages: Sequence[Any]) -> Sequence[Any]:
    """The messages, with data URLs for the pictures that JSON cannot spell."""
    return [_message(it, index) for index, it in enumerate(messages)] if _is_list(messages) else messages


def _message(message: Any, index: int) -> Any:
    if hasattr(message, "model_dump") and (listed := getattr(message, "images", None)):
        # Ollama's SDK would itself open a string that is a path.
        fields = message.model_dump(mode="json", exclude_none=True, exclude={"images"})
        message = fields | {"images": [getattr(image, "value", image) for image in listed]}
    if not isinstance(message, Mapping):
        return message
    content, images = message.get("content"), message.get("images")
    if _is_list(content):
        parts = list(message["content"])
    elif isinstance(content, str):
        parts = [{"type": "text", "text": content}] if content else []
    else:
        parts = [] if content is None else [content]
    # A path or bytes in the place of all the content are more likely to be meant as text.
    if isinstance(content, os.PathLike | bytes):
        return message
    listed = list(message["images"]) if _is_list(images) else [images] if _is_object(images) or images else []
    if not any(_is_object(_source(it)) for it in [*listed, *filter(_is_picture, parts)]):
        return message

    # Every reader of a saved chat knows pictures in this form.
    parts[:0] = [it if isinstance(it, Mapping) else {"image_url": it} for it in listed]
    places = [place for place, part in enumerate(parts) if place < len(listed) or _is_picture(part)]
    for number, place in enumerate(places, start=1):
        if place < len(listed) or _is_object(_source(parts[place])):
            parts[place] = _part(parts[place], f"picture {number} of messages[{index}]")
    return {key: value for key, value in message.items() if key != "images" or not listed} | {"content": parts}


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | memoryview)


def _is_object(value: object) -> bool:
    """Whether JSON cannot spell it."""
    is_plain = value is None or isinstance(value, str | int | float | Mapping) or _is_list(value)
    return not is_plain and not hasattr(value, "model_dump")


def _is_picture(part: object) -> bool:
    if isinstance(part, Mapping):
        return part.get("type") in PART_TYPES
    return isinstance(part, Picture | os.PathLike | bytes | bytearray | memoryview) or has_pixels(part)


def _key(part: Mapping[str, Any]) -> str:
    return next((key for key in SOURCE_KEYS if part.get(key) is not None), "image_url")


def _source(part: object) -> object:
    """What stands for the picture in a part, or the part itself if that is all."""
    source = part.get(_key(part)) if isinstance(part, Mapping) else part
    return source.get("url") if isinstance(source, Mapping) else source


def _part(part: object, name: str) -> Mapping[str, Any]:
    """An `image_url` part, with all other keys kept."""
    source, outer = _source(part), dict(part) if isinstance(part, Mapping) else {}
    held = outer.pop(_key(outer), None)
    inner = dict(held) if isinstance(held, Mapping) else {}
    if isinstance(source, Picture):
        if source._detail and not (inner.get("detail") or outer.get("detail")):
            inner["detail"] = source._detail
        source = source._url
    return outer | {"type": "image_url", "image_url": inner | {"url": _url(source, name)}}


def _url(source: Any, name: str) -> Any:
    try:
        return DATA_URL + base64.b64encode(file_of(source)).decode() if _is_object(source) else source
    except Unreadable as problem:
        raise PictureError(f"{name} {problem}") from problem.__cause__
