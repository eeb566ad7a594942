"""Each public name has a docstring that names its arguments, and an example that runs."""

import doctest
import inspect
import pydoc

import pytest

import transformers_cfg
from transformers_cfg import ChatFormat, Grammar, Vocabulary

PUBLIC = {name: getattr(transformers_cfg, name) for name in transformers_cfg.__all__}
METHODS = {
    f"{kind.__name__}.{name}": getattr(kind, name)
    for kind in (ChatFormat, Grammar)
    for name in vars(kind)
    if name[0] != "_"
}
DOCUMENTED = {**PUBLIC, **METHODS, "Vocabulary.from_tokenizer": Vocabulary.from_tokenizer}
# These take the arguments of `generate`, or are not made by users.
NO_ARGUMENTS_OF_THEIR_OWN = {"stream", "Attachment", "Grammar", "GrammarError", "TokenConstraint"}
NO_ARGUMENTS_OF_THEIR_OWN |= {"BudgetError", "BudgetWarning", "InvalidOutput"}


@pytest.mark.filterwarnings("ignore:.*default `max_length`")
@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs(name, smollm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("transformers_cfg._runtime.registry._registered", [])
    names = {**PUBLIC, "model": smollm[0], "tokenizer": smollm[1], "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(DOCUMENTED[name].__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0


@pytest.mark.parametrize("name", sorted(DOCUMENTED.keys() - NO_ARGUMENTS_OF_THEIR_OWN))
def test_each_argument_is_described(name):
    prose = DOCUMENTED[name].__doc__.partition(">>>")[0]
    arguments = [a for a in inspect.signature(DOCUMENTED[name]).parameters if a[0] != "_"]
    assert [a for a in arguments if a != "self" and a not in prose] == []


def test_stream_takes_the_options_of_generate():
    generate, stream = (inspect.signature(PUBLIC[name]) for name in ("generate", "stream"))
    assert generate.parameters == stream.parameters


def test_help_shows_no_private_constructor():
    assert "Expression" not in pydoc.render_doc(Grammar)
    with pytest.raises(TypeError, match="from_gbnf"):
        Grammar('root ::= "a"')
