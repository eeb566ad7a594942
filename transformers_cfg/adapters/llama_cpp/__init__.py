"""llama-cpp-python. The vocabulary comes from the GGUF itself, and torch is never imported."""

from transformers_cfg.adapters._shared import importing

with importing("llama_cpp", "llama-cpp-python"):
    from ._backend import _Backend as _Backend
    from ._constrain import constrain
    from ._vocabulary import vocabulary_of

__all__ = ["constrain", "vocabulary_of"]
