"""Reads the arguments of a call to transformers' `generate`, as `generate` itself will."""

import inspect
from typing import Any

import torch
from transformers import LogitsProcessor, LogitsProcessorList

from transformers_cfg._tokens.vocabulary import end_tokens, token_ids

from ._callers import pipeline_keywords

_DEFAULT_LENGTH = 20  # the new tokens that transformers allows when nothing is set
NO_PROCESSORS = (
    "{} would ignore the constraint, since continuous batching runs no logits processors of "
    "yours. Give grammar= to generate_batch or add_request, or call generate() with another cache"
)


class GenerateCall:
    """The arguments of one call to `generate`, and the settings that they amount to."""

    def __init__(
        self, model: Any, generate: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._model, self._generate = model, generate
        parameters = inspect.signature(generate).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        # The first argument has many names. The others are wanted by name, if each has one.
        if len(args) <= len(names):
            named = dict(zip(names[1:], args[1:], strict=False))
            args, kwargs = args[:1], dict(**named, **kwargs)
        self._args, self.options = args, kwargs

    def run(self, processor: LogitsProcessor | None = None) -> Any:
        if processor is not None:
            # Last, so that no processor of the user's can bring a masked token back.
            processors = [*(self.options.get("logits_processor") or ()), processor]
            self.options["logits_processor"] = LogitsProcessorList(processors)
        return self._generate(*self._args, **self.options)

    def setting(self, name: str) -> Any:
        if name in self.options:
            return self.options[name]
        value = getattr(self.options.get("generation_config"), name, None)
        return getattr(self._model.generation_config, name, None) if value is None else value

    def take_constraints(self) -> tuple[Any, Any]:
        """The grammar and the class of constraints, from wherever the caller put them.

        Neither stays among the options, since transformers refuses a keyword that it does not know.
        """
        # An assistant's call has a copy of the main call's configuration, and its processor too.
        is_draft = getattr(self.options.get("generation_config"), "is_assistant", False)
        from_pipeline = pipeline_keywords()
        found = []
        for name in ("grammar", "prefix_allowed_tokens_cls"):
            if name in from_pipeline:
                self.options.setdefault(name, from_pipeline[name])
            found.append(None if is_draft else self.setting(name))
            self.options.pop(name, None)
        return found[0], found[1]

    def end_tokens(self, tokenizer: Any) -> tuple[int, ...]:
        """The tokens that end a text. `generate` is told of any at which it would not stop."""
        configured = token_ids(self.setting("eos_token_id"))
        if configured and "eos_token_id" in self.options:
            return configured
        ends = end_tokens(tokenizer, configured)
        if ends != configured:
            self.options["eos_token_id"] = list(ends)
        return ends

    def new_tokens(self, prompt_length: int) -> int:
        """How many tokens the call may generate."""
        count, total = self.setting("max_new_tokens"), self.setting("max_length")
        if count is not None:
            return int(count)
        embeds, config = self.options.get("inputs_embeds"), self._model.config
        # transformers 4 keeps its default in the configuration, and adds token ids to it.
        default = getattr(type(self._model.generation_config)(), "max_length", None)
        if (
            embeds is not None
            and not config.is_encoder_decoder
            and embeds.shape[1] != prompt_length
        ):
            prompt_length += embeds.shape[1]
        elif total == default and "max_length" not in self.options:
            total = None
        if total is None:
            positions = getattr(config, "max_position_embeddings", None)
            total = min(prompt_length + _DEFAULT_LENGTH, positions or float("inf"))
        return max(0, int(total) - prompt_length)

    def forces_start(self) -> bool:
        opens_bare = (
            self._model.config.is_encoder_decoder and "decoder_input_ids" not in self.options
        )
        return bool(opens_bare and self.setting("forced_bos_token_id") is not None)

    def whole_beams_returned(self) -> int:
        """How many beams a prompt returns; 0 with none, or if the caller may stop them early."""
        may_stop = any(map(self.setting, ("stop_strings", "stopping_criteria", "max_time")))
        if may_stop or (self.setting("num_beams") or 1) == 1:
            return 0
        return self.setting("num_return_sequences") or 1

    def check_prompt_count(self, grammars: int) -> None:
        """Checks for one grammar a prompt. Otherwise two would be shared out among its beams."""
        names = ("inputs", "input_ids", "inputs_embeds", "input_features")
        given = [*self._args[:1], *map(self.options.get, names)]
        prompts = next((len(x) for x in given if isinstance(x, torch.Tensor)), grammars)
        if grammars not in (1, prompts):
            raise ValueError(
                f"there are {grammars} grammars, but {prompts} prompts in this batch; give one "
                "grammar for each prompt, or a single grammar for all"
            )

    def refuse_paging(self) -> None:
        if self.setting("cache_implementation") == "paged":
            raise ValueError(NO_PROCESSORS.format('cache_implementation="paged"'))

    def refuse_other_tokenizer(self) -> None:
        if self.options.get("assistant_tokenizer") is not None:
            raise ValueError(
                "an assistant model with another tokenizer cannot follow a constraint; use one "
                "with the same tokenizer, or prompt_lookup_num_tokens"
            )
