"""One Lark grammar constrains the model, and then parses what it wrote."""

import lark
from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, generate

QUERY = r"""
start: "SELECT " columns " FROM cities" [" WHERE " condition] ";"
columns: COLUMN (", " COLUMN)~0..2
condition: COLUMN COMPARISON (INT | ESCAPED_STRING)
COLUMN: "name" | "country" | "population"
COMPARISON: " = " | " < " | " > "
%import common (INT, ESCAPED_STRING)
"""

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
question = "Write SQL for the name of all cities where the population is over 1000000."
chat = [{"role": "user", "content": question}]
[completion] = generate(model, chat, Grammar.from_lark(QUERY), max_new_tokens=32)

print(completion.text)
print(lark.Lark(QUERY).parse(completion.text).pretty())
