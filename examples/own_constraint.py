"""Beam search under a rule that is awkward as a grammar: name each planet once, in any order."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from transformers_cfg import attach

NAME = "distilbert/distilgpt2"
model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
attach(model, tokenizer)


class EachPlanetOnce:
    """Each beam has its own object, which is copied when the beam splits."""

    def __init__(self):
        self.left = set(tokenizer.encode(" Mercury Venus Earth Mars Jupiter Saturn"))

    def allowed_tokens(self):
        return self.left or [tokenizer.eos_token_id]

    def advance(self, token_id):
        self.left.discard(token_id)


output = model.generate(
    **tokenizer("The planets, in order:", return_tensors="pt"),
    prefix_allowed_tokens_cls=EachPlanetOnce,
    num_beams=3,
    num_return_sequences=3,
    max_new_tokens=10,
)
print(*tokenizer.batch_decode(output, skip_special_tokens=True), sep="\n")
