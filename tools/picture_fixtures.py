#!/usr/bin/env python3
"""Write small picture files, with the pixels that Pillow decodes from them and torchvision's resizes of some.

usage: picture_fixtures.py tests/fixtures/pictures

Needs Pillow, numpy, torch and torchvision 0.27 or later, on a CPU with AVX2 or NEON: on others, torchvision resizes
bilinearly in floating point.
"""

import hashlib
import io
import json
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

# The first column and row of each pass of an interlaced PNG, and its steps across and down.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
# A file, and the sizes that it is given one after the other.
RESIZES = [
    *[("noise.png", [size]) for size in [(61, 47), (61, 20), (23, 47), (60, 48), (7, 5), (1, 1), (122, 94), (200, 9)]],
    ("noise.png", [(800, 150), (2048, 384), (2048, 512), (512, 512)]),
    ("one-pixel.png", [(64, 64)]),
    ("wide.png", [(2048, 3)]),
    ("wide.png", [(1, 1)]),
    ("tall.png", [(16, 512)]),
]


def scene(width: int = 21, height: int = 19) -> Any:
    """RGBA with slopes and an edge. It has no symmetry, and fills no whole number of JPEG's blocks."""
    y, x = np.mgrid[:height, :width]
    channels = [12 * x, 255 - 13 * y, np.where(2 * x > y + 9, 230, 20), np.clip(15 * (x + y) - 90, 0, 255)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8))


def saved(picture: Any, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int, endian: str = ">") -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags[ExifTags.Base.Orientation] = orientation
    return bytes(tags.tobytes())


def png_chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def png(samples: Any, interlaced: bool = False, last_chunk: bytes = b"") -> bytes:
    """Pillow writes neither 16-bit colour, nor interlacing, nor EXIF after the pixels."""
    height, width, channels = samples.shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 8 * samples.itemsize, colour, 0, 0, interlaced)
    passes = [samples[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [samples]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part)
    chunks = [png_chunk(b"IHDR", header), png_chunk(b"IDAT", zlib.compress(rows)), last_chunk, png_chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def pngs() -> Iterator[tuple[str, bytes]]:
    rgba, rgb = scene(), scene().convert("RGB")
    random = np.random.default_rng(0)
    for name, mode in {"rgb": "RGB", "grey": "L", "grey-alpha": "LA", "one-bit": "1"}.items():
        yield f"{name}.png", saved(rgba.convert(mode), "PNG")
    yield "palette.png", saved(rgb.quantize(16), "PNG")
    yield "palette-alpha.png", saved(rgba.quantize(32), "PNG")
    yield "colour-key.png", saved(rgb, "PNG", transparency=rgb.getpixel((3, 2)))
    value, alpha = np.mgrid[:256, :256].astype(np.uint8)
    yield "every-alpha.png", saved(Image.fromarray(np.stack([value, 255 - value, value, alpha], -1)), "PNG")
    for channels, name in enumerate(["grey", "grey-alpha", "rgb", "rgba"], 1):
        yield f"{name}-16.png", png(random.integers(0, 1 << 16, (5, 7, channels)).astype(">u2"))
    yield "interlaced.png", png(np.asarray(rgb), interlaced=True)
    yield "late-exif.png", png(np.asarray(rgb)[:5], last_chunk=png_chunk(b"eXIf", exif(6)[6:]))
    yield "one-pixel.png", saved(Image.new("RGB", (1, 1), (250, 3, 128)), "PNG")
    stripes = np.repeat(random.integers(0, 256, (1, 100, 3), np.uint8), 600, 1)
    yield "wide.png", png(stripes)
    yield "tall.png", png(stripes.transpose(1, 0, 2))
    # A third of the samples are black or white, so that the filters overshoot.
    yield "noise.png", png(random.integers(-64, 320, (47, 61, 3)).clip(0, 255).astype(np.uint8))


def jpegs() -> Iterator[tuple[str, bytes]]:
    rgb = scene().convert("RGB")
    baseline = saved(rgb, "JPEG")
    yield "baseline.jpg", baseline
    yield "444.jpg", saved(rgb, "JPEG", subsampling="4:4:4", optimize=True)
    yield "422.jpg", saved(rgb, "JPEG", subsampling="4:2:2", optimize=True)
    yield "progressive.jpg", saved(rgb, "JPEG", progressive=True)
    restarts = saved(rgb, "JPEG", restart_marker_blocks=1)
    yield "restarts.jpg", restarts
    yield "grey.jpg", saved(rgb.convert("L"), "JPEG")
    yield "rgb.jpg", saved(rgb, "JPEG", keep_rgb=True)
    yield "one-pixel.jpg", saved(Image.new("RGB", (1, 1), (250, 3, 128)), "JPEG")
    yield "wide.jpg", saved(Image.linear_gradient("L").rotate(90).resize((60000, 1)), "JPEG", optimize=True)
    cmyk = saved(Image.frombytes("CMYK", rgb.size, scene().tobytes()), "JPEG")
    yield "cmyk.jpg", cmyk
    # Pillow writes no YCCK, but only this byte of Adobe's segment tells it from CMYK.
    transform = cmyk.index(b"Adobe") + 11
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    # These bend the standard, but lose no pixel.
    yield "stray-bytes.jpg", baseline.replace(b"\xff\xdb", bytes(9) + b"\xff\xdb", 1)
    yield "padded.jpg", baseline[:-2] + bytes(40) + baseline[-2:]
    yield "last-restart.jpg", restarts[:-2] + b"\xff\xd3" + restarts[-2:]
    yield "trailer.jpg", baseline + saved(rgb.rotate(180), "JPEG")


def others() -> Iterator[tuple[str, bytes]]:
    rgba, rgb = scene(), scene().convert("RGB")
    yield "lossy.webp", saved(rgb, "WEBP")
    yield "lossy-alpha.webp", saved(rgba, "WEBP")
    yield "lossless.webp", saved(rgb, "WEBP", lossless=True)
    yield "lossless-alpha.webp", saved(rgba, "WEBP", lossless=True)
    # Pillow takes off one of the two prefixes.
    yield "prefixed-exif.webp", saved(rgb, "WEBP", lossless=True, exif=b"Exif\0\0" + exif(8))
    yield "interlaced.gif", saved(rgb.quantize(16), "GIF", interlace=True)
    yield "transparent.gif", saved(rgb.quantize(16), "GIF", transparency=3, interlace=False)
    yield "rgb.bmp", saved(rgb, "BMP")
    yield "palette.bmp", saved(rgb.quantize(16), "BMP")
    for kind in ["PNG", "WEBP", "GIF"]:
        frames = {"save_all": True, "append_images": [rgba.rotate(180)], "lossless": True}
        yield f"animated.{kind.lower()}", saved(rgba, kind, **frames)
    for orientation in range(1, 9):
        tags = exif(orientation, "<>"[orientation % 2])
        for suffix, kind in {"png": "PNG", "jpg": "JPEG", "webp": "WEBP"}.items():
            file = saved(rgb.crop((3, 0, 10, 5)), kind, exif=tags, lossless=True, optimize=True)
            yield f"orientation-{orientation}.{suffix}", file


def refused() -> Iterator[tuple[str, bytes]]:
    yield "unsupported.avif", saved(scene(4, 4), "AVIF")
    yield "unsupported.tiff", saved(scene(4, 4), "TIFF")
    yield "too-wide.png", saved(Image.new("1", (65536, 1)), "PNG")
    # Only the header is that large.
    small = png(np.zeros((1, 1, 4), ">u2"))
    yield "too-deep.png", small[:8] + png_chunk(b"IHDR", struct.pack(">II", 8192, 8193) + small[24:29]) + small[33:]


def decoded(file: bytes) -> Any:
    """Does what transformers' load_image and convert_to_rgb do, except that they clip 16-bit grey to white."""
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode == "I;16":
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")


def resized(file: bytes, sizes: list[tuple[int, int]], mode: str) -> bytes:
    tensor = torch.from_numpy(np.array(decoded(file))).permute(2, 0, 1).contiguous()
    for width, height in sizes:
        tensor = resize(tensor, [height, width], InterpolationMode(mode), antialias=True)
    return bytes(tensor.permute(1, 2, 0).numpy().tobytes())


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    files = dict([*pngs(), *jpegs(), *others()])

    with (folder / "pictures.jsonl").open("w", encoding="utf-8") as out:
        for name, file in files.items():
            (folder / name).write_bytes(file)
            picture = decoded(file)
            media_type = Image.MIME[Image.open(io.BytesIO(file)).format or ""]
            sha256 = hashlib.sha256(picture.tobytes()).hexdigest()
            print(
                json.dumps({"name": name, "media_type": media_type, "size": picture.size, "sha256": sha256}), file=out
            )

    with (folder / "resizes.jsonl").open("w", encoding="utf-8") as out:
        for name, sizes in RESIZES:
            for mode in ["bilinear", "bicubic", "lanczos"]:
                sha256 = hashlib.sha256(resized(files[name], sizes, mode)).hexdigest()
                print(json.dumps({"name": name, "filter": mode, "sizes": sizes, "sha256": sha256}), file=out)

    for name, file in refused():
        (folder / name).write_bytes(file)


if __name__ == "__main__":
    main()
