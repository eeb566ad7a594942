"""The text is free until a trigger appears. From there on, it follows a grammar."""

from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, generate

date = Grammar.from_gbnf('root ::= "Date: " [A-Z][a-z]+ " " [0-9]{1,2} ", " [0-9]{4}')
grammar = Grammar.free_text(without="Date:") + date.optional()

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
prompt = """\
Event: The Berlin Wall falls. Date: 9 November 1989
Event: The Titanic sinks. Date: 15 April 1912
Event: The first Moon"""
for name, constraint in [("free", None), ("lazy", grammar)]:
    [completion] = generate(model, prompt, constraint, max_new_tokens=24, stop="\n")
    print(f"{name}:{completion.text}")
