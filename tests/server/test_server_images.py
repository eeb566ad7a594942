"""Images in a request, for a small model with random weights."""

import base64
import io
import socket

import openai
import pytest
from hosts import tiny_llama
from PIL import Image
from servers import running, serving
from vision import tiny_llava

from transformers_cfg import Grammar, generate
from transformers_cfg._server.images import Images

NAME = "org/smol"
WORD = "[a-z]{12}"
OPTIONS = {"model": NAME, "temperature": 0, "extra_body": {"structured_outputs": {"regex": WORD}}}
QUESTION = {"type": "text", "text": "What is this?"}
RED, BLUE = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def llava():
    return tiny_llava()


@pytest.fixture(scope="module")
def client(llava):
    with serving(*llava, max_tokens=20) as client:
        yield client


def data_url(image, format="PNG", cut=None, **options):
    image.save(file := io.BytesIO(), format, **options)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()[:cut]).decode()}"


def ask(client, *urls, role="user", **details):
    parts = [{"type": "image_url", "image_url": {"url": url, **details}} for url in urls]
    messages = [{"role": role, "content": [*parts, QUESTION]}]
    return client.chat.completions.create(messages=messages, **OPTIONS).choices[0].message.content


def test_the_model_sees_the_image_on_both_routes(client, llava):
    texts = set()
    for image in (RED, BLUE):
        chat = [{"role": "user", "content": [{"type": "image", "image": image}, QUESTION]}]
        [expected] = generate(llava[0], chat, Grammar.from_regex(WORD), tokenizer=llava[1])
        parts = [{"type": "input_image", "image_url": data_url(image)}, QUESTION]
        response = client.responses.create(input=[{"role": "user", "content": parts}], **OPTIONS)
        assert ask(client, data_url(image)) == response.output_text == expected.text
        texts.add(expected.text)
    assert len(texts) == 2


def test_a_model_that_was_loaded_with_its_tokenizer_finds_its_processor(client, llava, tmp_path):
    for part in llava:
        part.save_pretrained(tmp_path)
    model, tokenizer = type(llava[0]).from_pretrained(tmp_path), llava[1].tokenizer
    with serving(model, tokenizer, max_tokens=20) as other:
        assert ask(other, data_url(RED)) == ask(client, data_url(RED))


def test_the_command_loads_a_model_with_its_processor(client, llava, tmp_path):
    for part in llava:
        part.save_pretrained(tmp_path)
    command = ["-m", "transformers_cfg", "serve", "--model", ".", "--name", NAME, "--port", "0"]
    with (
        running([*command, "--device", "cpu", "--max-tokens", "20"], tmp_path) as (_, url),
        openai.OpenAI(base_url=url, api_key="none", max_retries=0) as other,
    ):
        for urls in ([], [data_url(RED)], [data_url(BLUE)]):
            assert ask(other, *urls) == ask(client, *urls)


def test_a_model_that_was_loaded_without_its_vision_part_refuses_images(llava):
    with (
        serving(tiny_llama(llava[1].tokenizer), llava[1], max_tokens=20) as text_only,
        pytest.raises(openai.BadRequestError, match="send only text"),
    ):
        ask(text_only, data_url(RED))


def test_the_processor_gets_an_upright_image_in_the_wanted_detail(client, llava, monkeypatch):
    kind, sizes = type(llava[1]), []
    apply = kind.apply_chat_template

    def noting(self, conversation, **options):
        sizes.append(conversation[0]["content"][0]["image"].size)
        return apply(self, conversation, **options)

    monkeypatch.setattr(kind, "apply_chat_template", noting)
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was turned by a quarter
    url = data_url(Image.new("L", (1024, 64)), "JPEG", exif=exif)
    ask(client, url)
    ask(client, url, detail="low")
    assert sizes == [(64, 1024), (32, 512)]


@pytest.mark.parametrize(
    ("mode", "pixels", "options", "greys"),
    [
        ("RGBA", [(0, 0, 0, 0), (0, 0, 0, 255)], {}, [255, 0]),
        ("L", [0, 9], {"transparency": 0}, [255, 9]),
        ("I;16", [0x4000, 0xFFFF], {}, [64, 255]),
    ],
)
def test_an_image_looks_as_it_does_in_a_viewer(mode, pixels, options, greys):
    image = Image.new(mode, (2, 1))
    image.putdata(pixels)
    decoded = Images().decode(data_url(image, **options), "auto")
    assert [decoded.getpixel((x, 0)) for x in (0, 1)] == [(grey,) * 3 for grey in greys]


def test_nothing_is_fetched_or_opened(client, tmp_path):
    RED.save(path := tmp_path / "red.png")
    with socket.create_server(("127.0.0.1", 0)) as host:
        for url in (f"http://127.0.0.1:{host.getsockname()[1]}/a.png", str(path), path.as_uri()):
            with pytest.raises(openai.BadRequestError, match="fetches nothing"):
                ask(client, url)
        host.setblocking(False)
        with pytest.raises(BlockingIOError):
            host.accept()


@pytest.mark.parametrize(
    ("urls", "message"),
    [
        (["data:image/png;base64,é"], "damaged"),
        ([data_url(RED, cut=50)], "damaged"),
        ([data_url(RED), data_url(RED, "TIFF")], "image 2 is damaged; send PNG"),
        ([data_url(RED, "GIF", save_all=True, append_images=[BLUE])], "animated"),
        ([data_url(RED)] * 9, "8 images at most"),
        ([data_url(Image.new("1", (3000, 3000)))] * 2, "scale them down"),
        ([data_url(Image.new("1", (1, 101)))], "crop or pad"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused(client, urls, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(client, *urls)


def test_an_image_that_would_not_reach_the_model_is_refused(client, smollm):
    with pytest.raises(openai.BadRequestError, match="a user's images"):
        ask(client, data_url(RED), role="system")
    with serving(*smollm) as blind, pytest.raises(openai.BadRequestError, match="send only text"):
        ask(blind, data_url(RED))
