"""Free thinking of limited length, and then JSON."""

import json

from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, after_thinking, generate

schema = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}
answer = Grammar.from_json_schema(schema, additional_properties=False)
grammar = after_thinking(answer, max_length=100)

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
chat = [{"role": "user", "content": "What is 2 + 3? Think, and then answer in JSON."}]
[completion] = generate(model, chat, grammar, max_new_tokens=80)

thought, _, rest = completion.text.removeprefix("<think>").partition("</think>")
print(f"Thought: {thought!r}")
print(f"Answer: {json.loads(rest)['answer']}")
