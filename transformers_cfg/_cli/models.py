"""Loads a transformers model for the command line."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def load_model(name: str, device: str) -> tuple[Any, Any]:
    """The model and its tokenizer. accelerate places the weights."""
    if device != "auto":
        try:
            torch.zeros(1, device=device).item()
        except Exception as error:  # its type depends on the backend
            reason = str(error).partition("\n")[0]
            raise ValueError(f"cannot use --device {device} ({reason}); try auto or cpu") from None
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, device_map=device)
    except Exception as error:  # the Hub, the weights and the configuration each have their own
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"cannot load --model {name}: {reason}\n"
            "Give the name of a text-generation model on the Hugging Face Hub, or its folder."
        ) from None
    return model, tokenizer


def encode_prompt(model: Any, tokenizer: Any, prompt: str) -> Any:
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
    else:
        inputs = tokenizer(prompt or tokenizer.bos_token or " ", return_tensors="pt")
    return inputs.to(model.device)
