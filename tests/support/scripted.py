"""A model that tries to write given texts byte by byte, for tests that need no real one."""

import time

from helpers import BYTES

from transformers_cfg import Backend


class Scripted:
    """`answer` makes the wanted text from a prompt's. The lowest allowed token stands in for one
    that is masked. `batches` has the prompts of each request, and `steps` counts the tokens."""

    def __init__(self, answer, *, context=None, pause=0):
        self.answer = answer if callable(answer) else lambda prompt: answer
        self.context, self.pause = context, pause
        self.batches, self.seeds, self.steps = [], [], 0


class ScriptedBackend(Backend):
    batch_size = 4
    has_chat_template = True

    @staticmethod
    def handles(model):
        return isinstance(model, Scripted)

    @staticmethod
    def load(name, device, options):
        """The model repeats the last line of its prompt."""
        return Scripted(lambda prompt: prompt.rpartition("user: ")[2].strip(), **options), None

    def __init__(self, model, tokenizer):
        self.model, self.vocabulary = model, BYTES

    def encode(self, text):
        return [byte + 1 for byte in text.encode()]

    def encode_chat(self, messages, variables):
        return self.encode("".join(f"{each['role']}: {each['content']}\n" for each in messages))

    def room_after(self, prompt_length):
        return self.model.context and self.model.context - prompt_length

    def run(self, request):
        prompts = [bytes(token - 1 for token in each.prompt).decode() for each in request.outputs]
        self.model.batches.append(prompts)
        for output, prompt in zip(request.outputs, prompts, strict=True):
            self.model.seeds.append(request.sampling.seed_for(output.index))
            state, wanted = output.start(), iter(self.encode(self.model.answer(prompt)))
            while not output.finished:
                time.sleep(self.model.pause)
                allowed, token = state.allowed_tokens(), next(wanted, 0)
                token = token if token in allowed else min(allowed)
                state.advance(token)
                self.model.steps += 1
                output.add([token])
