"""The token budget keeps the JSON complete as `max_new_tokens` gets smaller."""

import json

from transformers import AutoModelForCausalLM, AutoTokenizer

from transformers_cfg import Grammar, attach

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
attach(model, tokenizer)

fields = {"city": {"type": "string"}, "history": {"type": "string"}}
grammar = Grammar.from_json_schema({"type": "object", "properties": fields, "required": [*fields]})
chat = [{"role": "user", "content": "Describe Rome and its history, in JSON."}]
inputs = tokenizer.apply_chat_template(
    chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)

for limit in (28, 14):
    output = model.generate(**inputs, grammar=grammar, max_new_tokens=limit)
    text = tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    print(f"{limit} tokens: {json.loads(text)}")
