"""Runs a batch of requests in an `LLM`'s engine, and leaves none of them behind."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def run_batch(
    engine: Any,
    requests: Iterable[tuple[Sequence[int], Any]],
    lora: Any,
    take: Callable[[int, Any], bool],
) -> None:
    """Each request is a prompt with its `SamplingParams`.

    `take` gets a request's number and each of its results, and returns whether that was enough.
    """
    if engine.get_num_unfinished_requests():  # stepping it would swallow their results
        raise ValueError("this LLM is busy; finish or close its other stream first")
    running: dict[str, int] = {}
    try:
        for number, (tokens, params) in enumerate(requests):
            [prompt] = engine.renderer.render_cmpl([{"prompt_token_ids": list(tokens)}])
            running[name := uuid.uuid4().hex] = number
            engine.add_request(name, prompt, params, lora_request=lora)
        while running:
            for result in engine.step():
                if (name := result.request_id) not in running:
                    continue
                if take(running[name], result.outputs[0]) or result.finished:
                    engine.abort_request([name])
                    del running[name]
    finally:
        engine.abort_request(list(running))
