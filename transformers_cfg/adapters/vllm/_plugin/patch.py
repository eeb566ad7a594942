"""All that the plugin replaces in vLLM, which has no registry of structured-output backends."""

import sys
from functools import cache, reduce
from importlib import import_module
from inspect import signature
from typing import Any

import vllm
from vllm.logger import init_logger

from . import SWITCH

KNOWN_RELEASES = ("0.35",)

_MANAGER = "v1.engine.core:StructuredOutputManager"
_VALIDATE = "sampling_params:SamplingParams._validate_structured_outputs"
_XGRAMMAR = "v1.structured_output.backend_xgrammar:validate_xgrammar_grammar"
_OFFLINE = "entrypoints.generate.beam_search.offline:BeamSearchOfflineMixin"
_ONLINE = "entrypoints.generate.beam_search.online:BeamSearchOnlineMixin.beam_search"
_OUTPUTS = "v1.engine.output_processor:OutputProcessor.process_outputs"
_TO_FORMAT = "parser.abstract_parser:structured_outputs_to_format"
_MISTRAL = "parser.mistral:_mistral_response_format"
_CHUNKS = "v1.engine.async_llm:AsyncLLM._validate_streaming_input_sampling_params"

# What is replaced, overridden or read, with the parameters that it must begin with.
_EXPECTED = {
    _MANAGER: "vllm_config",
    f"{_MANAGER}._get_backend": "self backend_name",
    f"{_MANAGER}._create_grammar": "request backend",
    f"{_MANAGER}._get_reasoner": "self request",
    f"{_MANAGER}.grammar_bitmask": (
        "self requests structured_output_request_ids scheduled_spec_decode_tokens"
    ),
    f"{_MANAGER}.accept_tokens": "self request new_token_ids",
    f"{_MANAGER}.trim_spec_tokens": "self request spec_tokens",
    "v1.structured_output.request:StructuredOutputRequest": (
        "params _grammar reasoning_ended reasoning_parser_kwargs"
    ),
    _VALIDATE: "self model_config structured_outputs_config tokenizer",
    _XGRAMMAR: "sampling_params",
    f"{_OFFLINE}._init_beam_search_structured_output": "self structured_outputs tokenizer",
    f"{_OFFLINE}._build_beam_sampling_params": "self beams base_params backend",
    _ONLINE: "self prompt request_id params",
    _OUTPUTS: "self engine_core_outputs",
    _TO_FORMAT: "params",
    _MISTRAL: "request",
    _CHUNKS: "params",
}


@cache
def patch_vllm() -> None:
    """Replaces everything or, if vLLM is not as expected, raises and replaces nothing."""
    check_vllm()
    from . import admission, beam_search, failures
    from .manager import GrammarManager

    replacements = {
        _MANAGER: GrammarManager,
        _VALIDATE: admission.validating(_find(_VALIDATE)),
        # Routes and tool parsers ask XGrammar too, and would refuse or drop what only we can read.
        _XGRAMMAR: lambda sampling_params: None,
        f"{_OFFLINE}._init_beam_search_structured_output": beam_search.start_offline,
        f"{_OFFLINE}._build_beam_sampling_params": beam_search.offline_requests,
        _ONLINE: beam_search.constraining(_find(_ONLINE)),
        _OUTPUTS: failures.with_reasons(_find(_OUTPUTS)),
        _TO_FORMAT: admission.refusing_lost_options(_find(_TO_FORMAT)),
        _MISTRAL: admission.refusing_lost_options(_find(_MISTRAL)),
        _CHUNKS: admission.refusing_streamed_input(_find(_CHUNKS)),
    }
    for place, replacement in replacements.items():
        module, _, names = place.partition(":")
        owner, _, name = names.rpartition(".")
        setattr(_find(f"{module}:{owner}"), name, replacement)
    # A parser that is loaded already has its own reference to this function.
    name = _TO_FORMAT.partition(":")[2]
    for module, loaded in list(sys.modules.items()):
        if module.startswith("vllm.parser.") and name in vars(loaded):
            setattr(loaded, name, replacements[_TO_FORMAT])
    init_logger("vllm.plugins").info("transformers_cfg is the structured-output backend.")


def check_vllm() -> None:
    fix = f"Install vLLM {KNOWN_RELEASES[-1]}, or unset {SWITCH} to use vLLM's own backends"
    if ".".join(vllm.__version__.split(".")[:2]) not in KNOWN_RELEASES:
        raise RuntimeError(f"transformers_cfg does not know vLLM {vllm.__version__}. {fix}")
    for place, expected in _EXPECTED.items():
        try:
            found = list(signature(_find(place)).parameters)
        except (ImportError, AttributeError) as error:
            raise RuntimeError(f"transformers_cfg cannot find vllm.{place}. {fix}") from error
        if found[: len(expected.split())] != expected.split():
            raise RuntimeError(f"vllm.{place} has the unknown parameters {found}. {fix}")


def _find(place: str) -> Any:
    module, _, names = place.partition(":")
    return reduce(getattr, filter(None, names.split(".")), import_module(f"vllm.{module}"))
