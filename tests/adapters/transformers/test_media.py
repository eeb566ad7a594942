"""Images and audio, through `generate` and through the pipelines. The weights are random."""

import numpy as np
import pytest
import torch
import transformers
from hosts import tiny_llama
from PIL import Image
from vision import TEMPLATE, tiny_llava, tokenizer_with

from transformers_cfg import Grammar, attach, generate, stream
from transformers_cfg._runtime.generate import join

pytestmark = pytest.mark.main_mode

WORD = Grammar.from_regex("[a-z]{12}")
RED, BLUE = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))


@pytest.fixture(scope="module")
def llava():
    return tiny_llava()


def asking_about(*parts, text="What is this?"):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


def image(picture):
    return {"type": "image", "image": picture}


def models_own_answer(model, processor, messages, **options):
    arguments = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(messages, **arguments)
    with attach(model, processor):
        output = model.generate(**inputs, grammar=WORD, max_new_tokens=20, **options)
    return processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=str)
def test_each_prompt_of_a_batch_sees_its_own_images(llava, options):
    model, processor = llava
    parts = [[image(RED)], [image(BLUE)], [image(RED), image(BLUE)], []]
    prompts = [asking_about(*each) for each in parts]
    completions = generate(model, prompts, WORD, tokenizer=processor, **options)
    expected = [models_own_answer(model, processor, prompt, **options) for prompt in prompts]
    assert [completion.text for completion in completions] == expected
    assert len({expected[0], expected[1], expected[3]}) == 3


def test_a_saved_model_finds_its_processor_and_reads_a_file(llava, tmp_path):
    for part in llava:
        part.save_pretrained(tmp_path)
    RED.save(tmp_path / "red.png")
    model = type(llava[0]).from_pretrained(tmp_path)
    part = {"type": "image_url", "image_url": {"url": str(tmp_path / "red.png")}}
    pieces = list(stream(model, asking_about(part), WORD))
    assert join(pieces).text == models_own_answer(*llava, asking_about(image(RED)))


def test_a_processor_also_takes_plain_text(llava):
    model, processor = llava
    options = {"tokenizer": processor, "forced_text": True}
    [answer] = generate(model, [{"role": "user", "content": "What is this?"}], WORD, **options)
    assert answer.text == models_own_answer(model, processor, asking_about())
    assert WORD.accepts(generate(model, "What is this?", WORD, **options)[0].text)


def test_the_image_token_in_a_users_text_is_text(llava):
    model, processor = llava
    messages = asking_about(image(RED), text="What does <image> mean?")
    assert WORD.accepts(generate(model, messages, WORD, tokenizer=processor)[0].text)


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ({"type": "audio", "audio": np.zeros(9)}, "is audio, which this model's processor cannot"),
        ({"type": "image"}, "holds no image"),
        ({"type": "file", "file": {}}, "has the type 'file'"),
    ],
)
def test_a_part_that_the_processor_would_skip(llava, part, error):
    with pytest.raises(ValueError, match=error):
        generate(llava[0], asking_about(part), WORD, tokenizer=llava[1])


def test_a_tokenizer_cannot_stand_for_the_processor(llava):
    with pytest.raises(ValueError, match="pass its processor as tokenizer="):
        generate(llava[0], asking_about(image(RED)), WORD, tokenizer=llava[1].tokenizer)


def test_audio_reaches_the_model():
    tokenizer = tokenizer_with("<|audio_bos|>", "<|audio_eos|>", "<|AUDIO|>")
    processor = transformers.Qwen2AudioProcessor(
        transformers.WhisperFeatureExtractor(),
        tokenizer,
        chat_template=TEMPLATE.replace("MEDIA", "<|audio_bos|><|AUDIO|><|audio_eos|>"),
    )
    encoder = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 1, "num_mel_bins": 80}
    config = transformers.Qwen2AudioConfig(
        audio_config={**encoder, "encoder_ffn_dim": 16, "initializer_range": 0.5},
        text_config=tiny_llama(tokenizer).config.to_dict(),
        audio_token_index=len(tokenizer) - 1,
    )
    model = transformers.Qwen2AudioForConditionalGeneration(config).eval()
    for name, weights in model.named_parameters():
        if "projector" in name or "conv" in name:
            torch.nn.init.normal_(weights)
    tones = [np.sin(np.arange(8000, dtype=np.float32) * step) for step in (0.05, 2.0)]
    prompts = [asking_about({"type": "audio", "audio": tone}) for tone in tones]
    low, high = (each.text for each in generate(model, prompts, WORD, tokenizer=processor))
    assert [low, high] == [models_own_answer(model, processor, prompt) for prompt in prompts]
    assert low != high


def test_the_image_text_to_text_pipeline_takes_a_grammar_in_every_way(llava):
    model, processor = llava
    messages = asking_about(image(RED))
    expected = models_own_answer(model, processor, messages)

    def answer(*arguments, defaults=None, **options):
        task = {"model": model, "processor": processor, **(defaults or {})}
        pipe = transformers.pipeline("image-text-to-text", **task)
        options["generate_kwargs"] = {"do_sample": False, **options.get("generate_kwargs", {})}
        [result] = pipe(*arguments, return_full_text=False, max_new_tokens=20, **options)
        return (result[0] if isinstance(result, list) else result)["generated_text"]

    with attach(model, processor):
        assert answer(messages, grammar=WORD) == expected
        assert answer([messages], grammar=WORD) == expected
        assert answer(messages, generate_kwargs={"grammar": WORD}) == expected
        assert answer(messages, defaults={"grammar": WORD}) == expected
        lazily = ({"images": RED, "text": "<image>What is this?"} for _ in range(1))
        assert WORD.accepts(answer(lazily, grammar=WORD))
        assert not WORD.accepts(answer(messages))
