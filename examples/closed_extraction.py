"""The answer is one of over 100,000 names in a catalogue, or a span of a given text."""

import sys
import unicodedata

from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, generate

characters = map(chr, range(sys.maxunicode + 1))
catalogue = {name.lower(): c for c in characters if (name := unicodedata.name(c, ""))}
names = Grammar.from_choices(catalogue)

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
prompt = """\
Text: I took my umbrella. Object: umbrella
Text: The rocket left at dawn. Object: rocket
Text: She played the violin all night. Object:"""
[completion] = generate(model, prompt, " " + names + "\n", max_new_tokens=24)
name = completion.text.strip()
print(f"Of {len(catalogue):,} Unicode names: {name} (U+{ord(catalogue[name]):04X})")

passage = "The bridge was opened in 1932 and carries eight lanes of traffic."
prompt = f"{passage}\nQuestion: When was the bridge opened?\nShort answer:"
[completion] = generate(model, prompt, " " + Grammar.span(passage) + "\n", max_new_tokens=24)
print(f"Of the passage: {completion.text.strip()}")
