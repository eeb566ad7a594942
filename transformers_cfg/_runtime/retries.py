"""The next try for texts that a type's own validator has rejected."""

from collections.abc import Mapping
from typing import Any

from .call import Call
from .outputs import Completion
from .parsing import reason_of

_TEMPERATURE = 0.7  # in place of greedy decoding, which would write the same again


def retry_arguments(
    call: Call, failed: list[tuple[Completion, Exception]], attempt: int
) -> list[dict[str, Any]]:
    """The arguments of `generate` that change for another try: with feedback, and without."""
    sampling = call.sampling
    places = [each.index // sampling.num_return_sequences for each, _ in failed]
    prompts = [call.prompts[place] for place in places]
    changes = {
        "grammar": [call.grammars[place] for place in places],
        "tools": call.tools,
        "num_return_sequences": 1,
        "seed": None if sampling.seed is None else sampling.seed + attempt,
    }
    if not sampling.do_sample:
        changes |= {"do_sample": True, "temperature": _TEMPERATURE, "seed": attempt}
    advised = [
        _with_feedback(prompt, each.message.content if each.message else each.text, error)
        for prompt, (each, error) in zip(prompts, failed, strict=True)
    ]
    return [changes | {"prompt": advised}, changes | {"prompt": prompts}]


def _with_feedback(prompt: Any, text: str, error: Exception) -> Any:
    """A chat gets the rejected text and the reason. Any other prompt stays as it is."""
    last = prompt[-1] if prompt else None
    if not (text and isinstance(last, Mapping)) or last["role"] == "assistant":
        return prompt
    request = f"That answer is not valid. Correct it.\n{reason_of(error)}"
    return [*prompt, {"role": "assistant", "content": text}, {"role": "user", "content": request}]
