"""The model copies each text exactly, and can only add tags. Each row has its own grammar."""

from transformers import AutoModelForCausalLM

from transformers_cfg import Grammar, generate, tagged_spans

LABELS = ["person", "city"]
SHOTS = """\
Text: Ada Lovelace was born in London.
Tagged: <person>Ada Lovelace</person> was born in <city>London</city>.

Text: Alan Turing moved to Manchester.
Tagged: <person>Alan Turing</person> moved to <city>Manchester</city>.

"""
texts = ["Marie Curie worked in Paris.", "Niels Bohr showed that 1 < 2 in Copenhagen."]

model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").float()
prompts = [f"{SHOTS}Text: {text}\nTagged:" for text in texts]
grammars = [" " + Grammar.tagged(text, LABELS) for text in texts]

for text, completion in zip(
    texts, generate(model, prompts, grammars, max_new_tokens=48), strict=True
):
    output = completion.text.removeprefix(" ")
    print(output)
    for span in tagged_spans(output, text, LABELS):
        print(f"  {span.start}:{span.end} {span.label} {span.text!r}")
