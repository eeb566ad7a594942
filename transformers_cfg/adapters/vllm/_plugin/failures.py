"""Passes the reason for a request's failure on to whoever made the request."""

from collections.abc import Callable
from typing import Any

from vllm.outputs import RequestError
from vllm.v1.engine import FinishReason


def with_reasons(original: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM's handling of a step's outputs in the front end, with each reason in both its fields.

    A server reads only `error`, which the engine sets for a grammar that is refused. An `LLM` reads
    only `stop_reason`, which our manager sets for a fault in mid-text.
    """

    def process_outputs(processor: Any, engine_core_outputs: Any, *more: Any, **named: Any) -> Any:
        for output in engine_core_outputs:
            if output.finish_reason != FinishReason.ERROR:
                continue
            if output.error is not None:
                output.stop_reason = output.error.message
            elif isinstance(output.stop_reason, str):
                output.error = RequestError(code="grammar_error", message=output.stop_reason)
        return original(processor, engine_core_outputs, *more, **named)

    return process_outputs
