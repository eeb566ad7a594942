"""`constrain`, on llama-cpp-python's own calls."""

import gc
import subprocess
import sys

import numpy as np
import pytest
from cases import ENDLESS, RECORD, counting_down, is_endless, is_record
from chat_templates import TEMPLATES
from llama_cpp import Llama, LlamaGrammar
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from on_a_cpu import GGUF, LLAMA_CPP_SOURCE
from transformers import AutoTokenizer

from transformers_cfg import Grammar, Vocabulary, generate, stream
from transformers_cfg.adapters.llama_cpp import constrain, vocabulary_of

CHAT = [{"role": "user", "content": "Go on."}]


def complete(llama, prompt="A:", **options):
    return llama(prompt, **options)["choices"][0]["text"]


def stream_completion(llama, **options):
    chunks = llama.create_completion("A:", stream=True, **options)
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def chat(llama, **options):
    return llama.create_chat_completion(CHAT, **options)["choices"][0]["message"]["content"]


def stream_chat(llama, **options):
    chunks = llama.create_chat_completion(CHAT, stream=True, **options)
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)


each_call = pytest.mark.parametrize("call", [complete, stream_completion, chat, stream_chat])


@each_call
def test_each_call_keeps_to_the_grammar_and_to_its_own_limit(model, call):
    constrained = constrain(model, ENDLESS)
    assert is_endless(call(constrained, max_tokens=5, seed=1))
    assert is_endless(call(constrained, max_tokens=7, seed=1))
    assert not call(constrain(model, ENDLESS, budget=False), max_tokens=2).endswith("~")


@each_call
def test_an_error_stops_the_generation_and_reaches_the_caller(model, call):
    with pytest.raises(KeyError, match="own error"):
        call(constrain(model, counting_down(vocabulary_of(model), fail_at=1)))
    with pytest.raises(ZeroDivisionError):
        call(constrain(model, RECORD), logits_processor=[lambda ids, scores: 1 / 0])
    assert call(constrain(model, counting_down(vocabulary_of(model)))) == "321"


def test_logit_bias_and_other_processors_cannot_undo_it(model):
    constrained = constrain(model, Grammar.from_regex("[0-9]"))
    seven, letter = (model.tokenize(text)[0] for text in (b"7", b"x"))
    assert complete(constrained, logit_bias={seven: 50, letter: 100}) == "7"
    assert complete(
        constrained, logit_bias={letter: 100}, logits_processor=[lambda _, s: s]
    ).isdigit()
    assert complete(constrained, logits_processor=[lambda _, s: np.full_like(s, -np.inf)]).isdigit()


def test_drafts(model):
    drafts = LlamaPromptLookupDecoding(num_pred_tokens=4)
    drafting = Llama(
        str(GGUF), n_ctx=128, n_threads=1, n_threads_batch=1, draft_model=drafts, verbose=False
    )
    prompt = "[abc,1,2,3,4] [abc,1,2,3,4] [abc,1,2,3,4] "
    assert complete(constrain(drafting, RECORD), prompt, temperature=0) == "[abc,1,2]"


def test_a_token_of_more_than_32_bytes_is_in_the_text(model):
    spellings = vocabulary_of(model)._table.token_bytes
    token = max(range(len(spellings)), key=lambda t: len(spellings[t] or b""))
    assert len(spellings[token]) > 32
    text = spellings[token].decode()
    assert complete(constrain(model, Grammar.from_choices([text])), max_tokens=1) == text


def test_a_second_grammar_is_refused(model):
    constrained = constrain(model, RECORD)
    with pytest.raises(ValueError, match="two grammars"):
        complete(constrained, grammar=LlamaGrammar.from_string('root ::= "a"'))
    with pytest.raises(ValueError, match="two grammars"):
        chat(constrained, response_format={"type": "json_object"})


def test_the_model_itself_stays_as_it_was(model):
    before = complete(model, temperature=0, max_tokens=4)
    assert is_record(complete(constrain(model, RECORD)))
    gc.collect()
    assert complete(model, temperature=0, max_tokens=4) == before


def test_the_vocabulary_and_chat_template_are_those_of_the_original_model(model):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    ours, original = vocabulary_of(model), Vocabulary.from_tokenizer(tokenizer)
    assert ours._table.token_bytes == original._table.token_bytes
    assert ours._table.special_tokens == original._table.special_tokens
    assert ours.eos_token_ids == (0, 2, 4)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=True)
    assert generate(model, CHAT, RECORD) == generate(model, prompt["input_ids"], RECORD)


def test_a_sentencepiece_vocabulary():
    path = LLAMA_CPP_SOURCE / "models/ggml-vocab-llama-spm.gguf"
    llama = Llama(str(path), vocab_only=True, verbose=False)
    spellings = vocabulary_of(llama)._table.token_bytes
    assert spellings[:3] == [None] * 3
    tokens = llama.tokenize("a crab: 🦀".encode(), add_bos=False)
    assert b"".join(spellings[token] for token in tokens).decode() == " a crab: 🦀"


def test_the_command_imports_neither_torch_nor_transformers():
    arguments = ["generate", "--engine=llama.cpp", f"--model={GGUF}", "--prompt=A", "--choice=yes"]
    program = (
        f"import sys; from transformers_cfg._cli.main import main; main({arguments});"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout == b"yes\n"


@pytest.mark.parametrize("options", [{}, {"min_p": 0.1}], ids=["our loop", "its own"])
def test_a_stream_whose_context_was_overwritten_raises(model, options):
    words = Grammar.from_regex("[a-z ]{80}")
    seed, pieces = model._seed, stream(model, "A:", words, temperature=1.0, seed=1, **options)
    next(pieces)
    assert model._seed == seed
    generate(model, "B:", RECORD)
    with pytest.raises(RuntimeError, match="only one context"):
        next(pieces)


def test_tools_follow_the_template_in_the_gguf(model, monkeypatch):
    def pick(up: bool): ...

    source = "{{ tools | length }}" + TEMPLATES["python"].replace("<|over|>", "<|im_end|>")
    monkeypatch.setitem(model.metadata, "tokenizer.chat_template", source)
    [completion] = generate(model, CHAT, tools=[pick], tool_choice="pick", max_new_tokens=60)
    assert completion.text.lstrip().startswith("<|code|>[pick(")
    assert completion.parsed.tool_calls in ([("pick", {"up": up})] for up in (True, False))
