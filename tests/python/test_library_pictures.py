"""Pictures in messages, in each form that Python takes."""

import base64
import functools
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import ollama
import pytest
import reprise
from conftest import REPRISE
from library import FIXTURES, run_python, tiny
from PIL import Image, ImageOps
from reprise import Picture

VISION = FIXTURES / "vision"
MODEL, WIDE, TALL = VISION / "qwen3_vl", VISION / "wide.png", VISION / "tall.png"
OPTIONS = {"seed": 3, "max_tokens": 12, "ignore_eos": True, "logprobs": 0}


@functools.cache
def seeing():
    return reprise.Model(MODEL, threads=1)


def with_part(part):
    return [{"role": "user", "content": [part, {"type": "text", "text": "Hm?"}]}]


def with_images(*images):
    return [{"role": "user", "content": "Hm?", "images": images}]


def numbers(messages):
    return seeing().chat(messages, **OPTIONS).logprobs


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def test_a_model_an_engine_and_a_context_answer_as_the_command_line_does():
    answers = []
    for path in (WIDE, TALL):
        command = [REPRISE, "run", MODEL, "Hm?", "--image", path, "--json", "--seed=3", "-n12", "--ignore-eos"]
        report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        for runner in (seeing(), reprise.Engine(seeing()), reprise.Context(seeing())):
            answer = runner.chat(with_images(path), **OPTIONS)
            assert (answer.tokens, answer.usage.prompt_tokens) == (report["tokens"], report["usage"]["prompt_tokens"])
        assert len(seeing().tokenizer.encode_chat(with_images(path))) == answer.usage.prompt_tokens
        answers.append(answer.tokens)
    assert answers[0] != answers[1]


def test_every_form_of_a_picture_gives_the_same_numbers():
    file, image = WIDE.read_bytes(), Image.open(WIDE)
    bare = base64.b64encode(file).decode()
    url = f"data:image/png;base64,{bare}"
    expected = numbers(with_part({"type": "image_url", "image_url": {"url": url}}))
    for source in (WIDE, file, bytearray(file), url, bare, image, np.asarray(image), Picture(str(WIDE)), Picture(url)):
        parts = [{"type": "image", key: source} for key in ("image", "path", "url")]
        parts += [{"type": "image_url", "image_url": it} for it in (source, {"url": source})]
        for messages in (with_images(source), *map(with_part, parts)):
            assert numbers(messages) == expected, type(source)
    for source in (Picture(image), image, np.asarray(image), WIDE, file):
        assert numbers(with_part(source)) == expected
        assert numbers([{"role": "user", "content": "Hm?", "images": source}]) == expected
    assert numbers([ollama.Message(role="user", content="Hm?", images=[ollama.Image(value=WIDE)])]) == expected
    assert numbers(with_images(WIDE, TALL)) != numbers(with_images(TALL, WIDE))


def test_the_messages_are_left_as_they_were():
    messages = with_part({"type": "image", "path": WIDE}) + with_images(TALL)
    numbers(messages)
    assert messages == with_part({"type": "image", "path": WIDE}) + with_images(TALL)


@pytest.mark.parametrize(
    "name",
    ["grey.png", "grey-16.png", "grey-alpha.png", "one-bit.png", "palette-alpha.png", "colour-key.png"]
    + [f"orientation-{number}.png" for number in range(1, 9)],
)
def test_a_pil_image_gives_the_numbers_of_its_png_file(name):
    path = FIXTURES / "pictures" / name
    assert numbers(with_images(Image.open(path))) == numbers(with_images(path))


def test_a_pil_image_of_a_jpeg_is_turned_and_converted():
    turned, cmyk = (Image.open(FIXTURES / "pictures" / name) for name in ("orientation-6.jpg", "cmyk.jpg"))
    stored = np.asarray(turned)
    assert numbers(with_images(turned)) == numbers(with_images(np.rot90(stored, -1))) != numbers(with_images(stored))
    assert numbers(with_images(ImageOps.exif_transpose(turned))) == numbers(with_images(turned))
    assert numbers(with_images(cmyk)) == numbers(with_images(png(cmyk.convert("RGB"))))


@pytest.mark.parametrize("shape", [(40, 70), (40, 70, 3), (40, 70, 4), (1, 1, 3)])
def test_an_array_gives_the_numbers_of_pillows_png_file(shape):
    array = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    for view in (array, array[::-1, ::2], np.asfortranarray(array)):
        assert numbers(with_images(view)) == numbers(with_images(png(Image.fromarray(view))))


def test_no_string_in_a_message_opens_a_file():
    for text in (str(WIDE), WIDE.as_uri(), "https://example.invalid/wide.png"):
        chats = [with_part({"type": "image", key: text}) for key in ("image", "path", "url")]
        chats += [with_images(text), with_part({"type": "image_url", "image_url": {"url": text}})]
        chats += [[ollama.Message(role="user", content="Hm?", images=[{"value": text}])]]
        for messages in chats:
            with pytest.raises(reprise.PictureError, match=r"(?s)picture 1 of messages\[0\] is a .* reprise.Picture"):
                seeing().chat(messages)


def test_a_bad_picture_is_named(tmp_path):
    with open(tmp_path / "huge.png", "wb") as file:
        file.truncate(1 << 27)
    with Image.open(WIDE) as closed:
        pass
    for source, words in [
        (tmp_path / "absent.png", "absent.png"),
        (tmp_path / "huge.png", "huge.png.*32 MiB"),
        (b"Dear Sir", "no known format"),
        (np.zeros((4, 4, 3)), "float64.*uint8"),
        (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
        (np.zeros(8, np.uint8), r"shape \(8,\)"),
        (np.zeros((0, 8), np.uint8), "8x0 pixels"),
        (np.broadcast_to(np.uint8(0), (1 << 15, 1 << 15)), "32768x32768 pixels"),
        (closed, "Pillow"),
        (io.BytesIO(), "type BytesIO"),
        (Image.new("I", (8, 8)), "mode I"),
        (Image.new("F", (8, 8)), "mode F"),
        ({"type": "image"}, "send the file itself"),
        (Picture(TALL, detail="best"), "detail"),
    ]:
        with pytest.raises(reprise.PictureError, match=r"picture 2 of messages\[0\] .*" + words) as caught:
            seeing().chat(with_images(WIDE, source))
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), reprise.InvalidArgumentError)
    for text, words in [
        ("absent.png", "absent.png"),
        ("https://a.invalid/b", "nothing is fetched"),
        ("A" * 9999, "AA"),
    ]:
        with pytest.raises(reprise.PictureError, match=words) as caught:
            Picture(text)
        assert len(str(caught.value)) < 400


@pytest.mark.parametrize("mode, order", [("I;16", "<"), ("I;16L", "<"), ("I;16B", ">"), ("I;16N", "=")])
def test_16_bits_are_scaled(mode, order):
    grey = np.random.default_rng(1).integers(0, 256, (40, 70), np.uint8)
    # A low byte that differs from the high one shows a wrong order.
    wide = (grey.astype("u2") * 257 ^ 1).astype(order + "u2")
    assert numbers(with_images(Image.frombytes(mode, (70, 40), wide.tobytes()))) == numbers(with_images(grey))


def test_an_answered_picture_without_data_becomes_a_note():
    later = [{"role": "assistant", "content": "Hm."}, {"role": "user", "content": "And?"}]
    for model in (seeing(), tiny()):
        for old in (with_images("x.png"), with_part({"type": "image"}), with_part({"type": "image", "id": 7})):
            assert "[an image was left out" in model.tokenizer.render_chat(old + later)


def test_saving_changes_only_what_json_cannot_spell(tmp_path):
    context, marks = reprise.Context(seeing()), {"cache_control": {"type": "ephemeral"}}
    plain = [{"role": "user", "content": "a", "images": it} for it in (["x.png"], "x.png", 0, [])]
    parts = [{"type": "image", "id": 7}, {"type": "image", "image": "iVBORw0KGgo"} | marks]
    plain += [{"role": "user", "content": parts}]
    mixed = {"role": "user", "name": "Jo", "content": [*parts, {"type": "image", "path": WIDE} | marks]}
    context.save(tmp_path / "state", [*plain, mixed])
    url = "data:;base64," + base64.b64encode(WIDE.read_bytes()).decode()
    inlined = mixed | {"content": [*parts, {"type": "image_url", "image_url": {"url": url}} | marks]}
    assert context.load(tmp_path / "state") == [*plain, inlined]


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
@pytest.mark.parametrize("runner", ["Engine", "Context"])
def test_ctrl_c_stops_the_decoding(runner):
    script = f"""
import io, signal, time
import reprise
from PIL import Image
file = io.BytesIO()
Image.new("1", (2000, 2000)).save(file, "PNG")
# Each file has other bytes, and so is decoded.
pictures = [reprise.Picture(file.getvalue() + bytes(number)) for number in range(250)]
runner = reprise.{runner}(reprise.Model({str(MODEL)!r}, threads=1, image_tokens=1))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    runner.chat([{{"role": "user", "content": pictures}}])
except KeyboardInterrupt:
    start = time.process_time()
    time.sleep(1.5)
    print(time.process_time() - start)
"""
    assert float(run_python("-c", script)) < 0.4


def test_the_options_choose_the_encoder_and_cap_a_picture():
    encoder, large = MODEL / "mmproj-model.gguf", np.zeros((600, 600), np.uint8)
    capped = reprise.Model(MODEL, mmproj=encoder, image_tokens=20)
    assert [it.info.vision_encoder for it in (seeing(), capped, tiny())] == [MODEL, encoder, None]

    def tokens(model, picture):
        # Two marks stand around a picture.
        return len(model.tokenizer.encode_chat(with_images(picture))) - len(model.tokenizer.encode_chat("Hm?")) - 2

    assert tokens(capped, large) <= 20 < tokens(seeing(), Picture(large, detail="low")) <= 256 < tokens(seeing(), large)
    for blind, words in [(tiny(), "only text"), (reprise.Model(MODEL, mmproj=False), "without its vision encoder")]:
        with pytest.raises(reprise.PictureError, match=words):
            blind.chat(with_images(WIDE))
    with pytest.raises(reprise.InvalidArgumentError, match="image_tokens"):
        tiny(image_tokens=64)


def test_a_picture_is_encoded_once_and_saved(tmp_path):
    engine, picture = reprise.Engine(seeing()), Picture(WIDE)
    assert repr(picture) == f"<reprise.Picture of {WIDE.stat().st_size:,} bytes>"
    engine.chat([with_images(picture), [{"role": "system", "content": "Hi."}, *with_images(WIDE)]], **OPTIONS)
    assert engine.stats().encoded_tokens == 152

    first, second = reprise.Context(seeing()), reprise.Context(seeing())
    answer = first.chat(with_images(picture), **OPTIONS)
    first.save(tmp_path / "state", with_images(picture))
    again = second.chat(second.load(tmp_path / "state"), **OPTIONS)
    assert again.logprobs == answer.logprobs and again.usage.cached_tokens >= again.usage.prompt_tokens - 1


def test_files_need_neither_pillow_nor_numpy_and_arrays_need_no_pillow():
    script = f"""
import sys
sys.modules["PIL"] = None
import reprise
model = reprise.Model({str(MODEL)!r})
def ask(source):
    model.chat([{{"role": "user", "content": reprise.Picture(source)}}], max_tokens=1)
    print("numpy" in sys.modules)
ask({str(WIDE)!r})
import numpy
ask(numpy.zeros((8, 8), "uint8"))
"""
    assert run_python("-c", script).split() == ["False", "True"]
