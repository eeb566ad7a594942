"""The private names of torch and transformers that we rely on. A missing one would be silent."""

import inspect

import pytest
import torch
import transformers
from transformers import GenerationMixin, Pipeline

pytestmark = pytest.mark.main_mode


def test_a_compiled_model_keeps_the_original():
    model = torch.nn.Identity()
    assert torch.compile(model, backend="eager")._orig_mod is model


def test_a_recurrent_model_says_so():
    assert not transformers.xLSTMForCausalLM._supports_default_dynamic_cache()
    assert transformers.LlamaForCausalLM._supports_default_dynamic_cache()


@pytest.mark.parametrize(
    ("function", "variables"),
    [
        (GenerationMixin.generate, {"input_ids_length"}),
        (GenerationMixin._sample, {"unfinished_sequences"}),
        (GenerationMixin._update_model_kwargs_for_generation, set()),
        (Pipeline._forward, set()),
        (Pipeline.__call__, {"preprocess_params", "kwargs"}),
        (Pipeline.run_single, {"postprocess_params"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_methods_and_their_variables(function, variables):
    code = inspect.unwrap(function).__code__
    assert variables <= {*code.co_varnames, *code.co_cellvars}
