"""Every call names a real tool and has valid arguments, so it can be run as it is."""

from typing import Literal

from transformers import AutoModelForCausalLM

from transformers_cfg import generate, parse_tool_calls, tool_grammar


def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> str:
    return f"21 degrees {unit} in {city}"


def add(a: int, b: int) -> int:
    return a + b


tools = {tool.__name__: tool for tool in (get_weather, add)}
grammar = tool_grammar(tools.values(), tool_choice="required", parallel_tool_calls=False)

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
# This model's chat template has no place for tools, so an example stands in for one.
shown = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Rome"}}\n</tool_call>'
chat = [
    {"role": "user", "content": "What is the weather in Rome?"},
    {"role": "assistant", "content": shown},
    {"role": "user", "content": "What is the weather in Oslo?"},
]
[completion] = generate(model, chat, grammar, max_new_tokens=64)

_, calls = parse_tool_calls(completion.text)
for name, arguments in calls:
    print(f"{name}({arguments}) -> {tools[name](**arguments)}")
