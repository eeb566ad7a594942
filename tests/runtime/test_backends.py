"""A third party's engine, added through the public interface alone."""

import pytest

from transformers_cfg import Backend, Grammar, Vocabulary, generate, register_backend, stream
from transformers_cfg._cli.main import main


class Highest:
    """A model that takes the highest token that it may, or else `stubborn` whatever the mask."""

    def __init__(self, stubborn=None):
        self.stubborn = stubborn


class HighestBackend(Backend):
    @staticmethod
    def handles(model):
        return isinstance(model, Highest)

    @staticmethod
    def load(name, device, options):
        return Highest(), None

    def __init__(self, model, tokenizer):
        self.model = model
        self.vocabulary = Vocabulary([None, *(bytes([byte]) for byte in range(1, 128))], 0)

    def encode(self, text):
        return list(text.encode())

    def run(self, request):
        for output in request.outputs:
            state = output.start()
            while not output.finished:
                token = self.model.stubborn or state.allowed_tokens()[-1]
                state.advance(token)
                output.add([token])


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr("transformers_cfg._runtime.registry._registered", [])


def test_generate_and_stream_with_a_budget_and_free_text():
    grammars = [Grammar.from_regex("[a-z]+!"), None]
    with pytest.raises(TypeError, match="expected a loaded model"):
        generate(Highest(), ["A", "B"], grammars)
    register_backend(HighestBackend)
    steered, free = generate(Highest(), ["A", "B"], grammars, max_new_tokens=3)
    assert (steered.text, steered.finish_reason, free.text) == ("zz!", "budget", "\x7f" * 3)
    assert [p.text for p in stream(Highest(), "A", Grammar.from_regex("ab"))] == ["a", "b", ""]


def test_what_it_cannot_do_raises():
    register_backend(HighestBackend)
    grammar = Grammar.from_regex("a")
    with pytest.raises(RuntimeError, match="the grammar does not allow"):
        generate(Highest(stubborn=ord("b")), "A", grammar)
    with pytest.raises(ValueError, match="no chat template"):
        generate(Highest(), [{"role": "user", "content": "A"}], grammar)
    for name, value in [("num_beams", 2), ("logprobs", 1), ("forced_text", True)]:
        with pytest.raises(ValueError, match=f"does not give its logits; leave out {name}"):
            generate(Highest(), "A", grammar, **{name: value})


def test_the_command_takes_it_by_name(capfd):
    arguments = ["generate", "--model", "any", "--prompt", "A", "--regex", "[a-c]", "--engine"]
    assert main([*arguments, f"{__name__}:HighestBackend"]) == 0
    assert capfd.readouterr().out == "c\n"
    assert main([*arguments, "no_such_engine"]) == 2
    assert "llama.cpp, mamba, transformers, vllm, or a Backend" in capfd.readouterr().err
