"""`agenerate` and `astream`."""

import asyncio
from contextlib import aclosing

import pytest
from hosts import RECORD, distilgpt2
from scripted import Scripted

from transformers_cfg import Grammar, agenerate, astream, generate

pytestmark = pytest.mark.usefixtures("scripted_backend")

LONG = {"max_new_tokens": 10**5}


def endless():
    return Scripted("a" * 10**5, pause=0.001)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def read(*arguments, **options):
    return [piece async for piece in astream(*arguments, **options)]


def test_they_give_what_generate_gives():
    model, tokenizer = distilgpt2()
    arguments, options = (model, "A list:", RECORD), {"tokenizer": tokenizer, "max_new_tokens": 20}

    async def both():
        return await asyncio.gather(agenerate(*arguments, **options), read(*arguments, **options))

    whole, pieces = asyncio.run(both())
    assert whole == generate(*arguments, **options)
    assert "".join(piece.text for piece in pieces) == whole[0].text


@pytest.mark.parametrize("call", [agenerate, read])
def test_they_parse_and_raise(call):
    assert asyncio.run(call(Scripted("[1]"), "Go", set[int]))[-1].parsed == {1}
    with pytest.raises(ValueError, match="top_p"):
        asyncio.run(call(Scripted("[1]"), "Go", None, top_p=2))


@pytest.mark.parametrize("call", [agenerate, read])
def test_cancelling_stops_the_model_and_frees_it(call):
    async def cancel(model):
        task = asyncio.create_task(call(model, "Go", None, **LONG))
        await until(lambda: model.steps > 3)  # so the event loop runs beside the model
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        steps = model.steps
        await agenerate(model, "Go", Grammar.from_choices(["aa"]))
        assert model.steps == steps + 3 < 10**5

    asyncio.run(cancel(endless()))


def test_closing_a_stream_stops_the_model():
    async def close(model):
        async with aclosing(astream(model, "Go", None, **LONG)) as pieces:
            await anext(pieces)
        steps = model.steps
        await asyncio.sleep(0.05)
        assert model.steps == steps < 10**5

    asyncio.run(close(endless()))


def test_cancelling_stops_a_beam_search():
    model, tokenizer = distilgpt2()
    passes = []

    async def cancel():
        text = Grammar.from_regex("[a-z ]{900}")
        options = {"tokenizer": tokenizer, "num_beams": 2, "max_new_tokens": 900}
        task = asyncio.create_task(agenerate(model, "Go", text, **options))
        await until(lambda: passes)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    with model.register_forward_hook(lambda *_: passes.append(1)):
        asyncio.run(cancel())
    assert len(passes) < 50


def test_calls_on_one_model_take_turns():
    def answer(prompt):
        starts.append(model.steps)
        return prompt

    starts, model = [], Scripted(answer, pause=0.002)

    async def three():
        return await asyncio.gather(*(agenerate(model, text * 4, None) for text in "abc"))

    assert [found[0].text for found in asyncio.run(three())] == ["aaaa", "bbbb", "cccc"]
    assert starts == [0, 5, 10]
