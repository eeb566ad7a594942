"""Jump-forward decoding saves forward passes, and the token budget completes a text in time."""

from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, generate

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
passes = []
model.register_forward_hook(lambda *_: passes.append(1))

fields = {"first_name": {"type": "string"}, "is_still_alive": {"type": "boolean"}}
schema = {"type": "object", "properties": fields, "required": list(fields)}
grammar = Grammar.from_json_schema(schema, whitespace="compact", additional_properties=False)
chat = [{"role": "user", "content": "Describe Ada Lovelace in JSON."}]

for options in [{"forced_text": False}, {}, {"max_new_tokens": 14}]:
    passes.clear()
    [completion] = generate(model, chat, grammar, **options)
    print(f"{options}: {completion.text}")
    print(f"  {len(completion.token_ids)} tokens, {len(passes)} passes, {completion.finish_reason}")
