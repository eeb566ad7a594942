"""A model that reads images, with random weights."""

import torch
import transformers
from hosts import load_tokenizer, tiny_llama

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else 'MEDIA' }}{% endfor %}<|im_end|>{% endfor %}"
)


def tokenizer_with(*names):
    tokenizer = load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct", chat_template=None)
    tokenizer.add_tokens(list(names), special_tokens=True)
    return tokenizer


def tiny_llava():
    """The model and its processor."""
    tokenizer = tokenizer_with("<image>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=tiny_llama(tokenizer).config.to_dict(),
        vision_config={**sizes, "num_hidden_layers": 2, "image_size": 16, "patch_size": 8},
        image_token_index=len(tokenizer) - 1,
    )
    model = transformers.LlavaForConditionalGeneration(config).eval()
    for weights in model.model.multi_modal_projector.parameters():
        torch.nn.init.normal_(weights)
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE.replace("MEDIA", "<image>"),
    )
    return model, processor
