"""The bytes of a picture's file, from whatever holds the picture. Pixels become a PNG file, which loses nothing.

Pillow and NumPy are not imported to recognise their objects: a program that has one has imported them itself.
"""

import io
import os
import struct
import sys
import zlib
from typing import TYPE_CHECKING, Any

from ._native import MAX_PICTURE_BYTES, MAX_PICTURE_PIXELS

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

# The modes that Pillow can write as PNG.
PNG_MODES = {"1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA"}
# Those of 16 bits that it cannot, with the mode that has the same bytes.
SAME_BYTES = {"I;16L": "I;16", "I;16N": "I;16" if sys.byteorder == "little" else "I;16B"}
# PNG's colour types, by what follows the height and the width in an array's shape.
COLOUR_TYPES: dict[tuple[int, ...], int] = {(): 0, (3,): 2, (4,): 6}
# The file is decoded again at once, so speed matters more than size.
COMPRESSION = 1


class Unreadable(Exception):
    """Its message continues the picture's name."""


def file_of(source: Any) -> bytes:
    """A string is never a path here."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, os.PathLike):
        return _read(source)
    if _is_instance(source, "PIL.Image", "Image"):
        return _from_pillow(source)
    if _is_instance(source, "numpy", "ndarray"):
        return _from_array(source)
    kinds = "a pathlib.Path, a file's bytes, a PIL image or a NumPy array"
    raise Unreadable(f"has the type {type(source).__name__}; give {kinds}")


def has_pixels(value: object) -> bool:
    return _is_instance(value, "PIL.Image", "Image") or _is_instance(value, "numpy", "ndarray")


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _read(path: os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_PICTURE_BYTES + 1)
    except (OSError, ValueError) as cause:
        # An OSError would quote all of a path, which may be a file's data by mistake.
        reason = cause.strerror if isinstance(cause, OSError) else cause
        raise Unreadable(f"is {os.fspath(path)!r:.300}, which cannot be read ({reason}); check the path") from None
    if len(content) > MAX_PICTURE_BYTES:
        limit = f"the limit of {MAX_PICTURE_BYTES >> 20} MiB"
        raise Unreadable(f"is {os.fspath(path)!r}, which is over {limit}; scale it down, or save it as JPEG")
    return content


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PICTURE_PIXELS:
        raise Unreadable(f"has {width}x{height} pixels; resize it to between 1 and {MAX_PICTURE_PIXELS} in all")


def _from_pillow(image: "Image") -> bytes:
    from PIL import ImageOps
    from PIL.Image import frombytes

    _check_size(*image.size)
    if image.mode in ("I", "F"):
        raise Unreadable(f"has the mode {image.mode}, whose range is unknown; scale it to 8 bits, and convert it to L")
    file = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.mode in SAME_BYTES:
            upright = frombytes(SAME_BYTES[upright.mode], upright.size, upright.tobytes())
        elif upright.mode not in PNG_MODES:
            upright = upright.convert("RGBA" if upright.getbands()[-1] in ("A", "a") else "RGB")
        upright.save(file, "PNG", compress_level=COMPRESSION)
    # Pillow raises many kinds, for a damaged file as for a closed one.
    except Exception as cause:
        raise Unreadable(f"cannot be read by Pillow ({cause!r}); give an open image of a whole file") from cause
    return file.getvalue()


def _from_array(array: "NDArray[Any]") -> bytes:
    if array.dtype != "uint8":
        raise Unreadable(f"is an array of {array.dtype}; scale it to between 0 and 255, and convert it to uint8")
    if array.ndim < 2 or array.shape[2:] not in COLOUR_TYPES:
        shapes = "(height, width) for grey, (height, width, 3) for RGB or (height, width, 4) for RGBA"
        raise Unreadable(f"is an array of the shape {array.shape}; make it {shapes}")
    height, width = array.shape[:2]
    _check_size(width, height)
    # PNG's filter 2 stores each row's difference from the one above, which makes a photo compress.
    differences = array.copy()
    differences[1:] -= array[:-1]
    rows = b"".join(b"\2" + row.tobytes() for row in differences)
    header = struct.pack(">IIBB3x", width, height, 8, COLOUR_TYPES[array.shape[2:]])
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows, COMPRESSION), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(it) - 4).to_bytes(4) + it + zlib.crc32(it).to_bytes(4) for it in chunks)
