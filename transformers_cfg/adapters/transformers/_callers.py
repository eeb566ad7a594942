"""Reads from the call stack what transformers knows but passes to none of its hooks.

The variables are private to it, so each use has a test against the real library.
"""

from typing import Any

import transformers

from transformers_cfg._runtime.call_stack import caller_variables

VERSION = tuple(map(int, transformers.__version__.split(".")[:2]))
_PIPELINES = "transformers.pipelines."
_GENERATION = "transformers.generation.utils"
_MULTIMODAL = (_PIPELINES + "image_text_to_text", _PIPELINES + "any_to_any")
_TEXT_OUT = (*_MULTIMODAL, _PIPELINES + "text_generation")
# These pipelines decode the prompt and the output together, and then cut the prompt off.
_DECODING_TOGETHER = _TEXT_OUT if VERSION < (5, 9) else _MULTIMODAL


def pipeline_keywords() -> dict[str, Any]:
    """The keywords that the calling pipeline did not know, and so did not pass to `generate`."""
    pipeline = _calling_pipeline(_PIPELINES)
    for call in caller_variables(_PIPELINES + "base", "__call__"):
        if call["self"] is pipeline:
            return {**call["preprocess_params"], **call["kwargs"]}
    # Over a data set, the call has returned already, and its iterator holds the keywords.
    for step in caller_variables(_PIPELINES + "pt_utils", "__next__"):
        if pipeline and step["self"].infer == pipeline.forward:
            return dict(step["self"].loader.dataset.params)
    return {}


def turn_off_pipeline_clean_up() -> None:
    """Keeps a calling pipeline from removing spaces that the grammar has written."""
    pipeline = _calling_pipeline(_TEXT_OUT)
    settings = [
        call["postprocess_params"]
        for call in caller_variables(_PIPELINES + "base", "run_single")
        if call["self"] is pipeline
    ] + [
        step["self"].params
        for step in caller_variables(_PIPELINES + "pt_utils", "__next__")
        if pipeline and step["self"].infer == pipeline.postprocess
    ]
    for each in settings:  # each is a copy for this one call
        each.setdefault("clean_up_tokenization_spaces", False)


def pipeline_keeps_leading_space() -> bool:
    """Whether a calling pipeline will decode the output together with its prompt."""
    pipeline = _calling_pipeline(_DECODING_TOGETHER)
    return pipeline is not None and not pipeline.model.config.is_encoder_decoder


def _calling_pipeline(modules: str | tuple[str, ...]) -> Any:
    return next((each["self"] for each in caller_variables(modules, "_forward")), None)


def generate_prompt_length() -> int | None:
    """The prompt length of the calling `generate`. An assistant's call inside it does not count."""
    lengths = [each.get("input_ids_length") for each in caller_variables(_GENERATION, "generate")]
    return lengths[-1] if lengths else None


def generate_has_finished(row: int) -> bool:
    """Whether the calling `generate` has ended this row, and so will discard its scores."""
    loop = next(caller_variables(_GENERATION, "_sample"), None)
    return loop is not None and not loop["unfinished_sequences"][row]


def generate_temperature() -> float:
    """The temperature at which the calling `generate` samples; 0 if it is greedy, or is none."""
    configs = [each.get("generation_config") for each in caller_variables(_GENERATION, "generate")]
    config = configs[-1] if configs else None
    return (config.temperature or 1.0) if config and config.do_sample else 0.0


def generate_logits(model: Any, loop: str) -> Any:
    """The logits of this step before any processor, in the calling `_sample` or `_beam_search`."""
    variables = next(caller_variables(_GENERATION, loop), None)
    if variables is None or variables["self"] is not model:
        raise ValueError(
            "cannot score the tokens of this way of decoding; leave out logprobs and any trace, or "
            "the assistant, prompt_lookup_num_tokens and trust_remote_code"
        )
    return variables["next_token_logits" if loop == "_sample" else "logits"]
