"""A model of transformers that remembers its recent logits, so that methods can share them."""

from collections import OrderedDict

import numpy as np

from transformers_cfg import register_backend
from transformers_cfg._runtime.backend import Prompt, Request
from transformers_cfg._runtime.decoding.lookahead import Lookahead
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.registry import backend_for
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._runtime.stepper import Stepper
from transformers_cfg.adapters.transformers._backend import _Backend

_REMEMBERED = 2000  # rows of logits
_LONGEST = 4000  # tokens in a prompt and its answer


class SharedLogits:
    """All sequences continue one row that begins with their first token, and is cut back for each.

    So a prefix that the prompts have in common is read only once, too.
    """

    def __init__(self, model):
        self.model, self._first, self._known = model, None, OrderedDict()

    def along(self, row, count, extra):
        """The logits after the row's last `count` tokens. A pass also gives `extra` before them."""
        prefixes = [row[: len(row) - back] for back in reversed(range(count + extra))]
        if not all(prefix in self._known for prefix in prefixes[extra:]):
            missing = prefixes[[prefix in self._known for prefix in prefixes].index(False) :]
            self._keep(missing, self._reader(row).logits_along(row[1:], len(missing)))
        return self._recall(prefixes[extra:])

    def over(self, row, paths):
        """The logits after the row and each path."""
        if missing := [path for path in paths if row + path not in self._known]:
            nodes, logits = zip(*self._reader(row).logits_over(row[1:], missing), strict=True)
            self._keep([row + node for node in nodes], logits)
        return self._recall([row + path for path in paths])

    def _reader(self, row):
        if row[0] != self._first:
            backend = backend_for(self.model, None)
            output = Output(0, Prompt([row[0]]), None, backend.vocabulary, max_new_tokens=_LONGEST)
            request = Request([output], Sampling.take_from({}), _LONGEST, only_scores=True)
            self._first, self._lookahead = row[0], Lookahead(backend.stepper(request, 1))
            self._lookahead.start([output])
        return self._lookahead

    def _keep(self, rows, logits):
        for row, own in zip(rows, logits, strict=True):
            self._known.setdefault(row, own.copy())

    def _recall(self, rows):
        for row in rows:
            self._known.move_to_end(row)
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return np.array([self._known[row] for row in rows])


class _Stepper(Stepper):
    takes_trees = True

    def __init__(self, shared):
        self._shared, self.width = shared, shared.model.config.vocab_size

    def start(self, outputs):
        self._rows, self._is_first = [tuple(output.prompt) for output in outputs], True

    def append(self, tokens, counts):
        self._rows = [(*row, *more) for row, more in zip(self._rows, tokens, strict=True)]
        # A method that jumps over no forced text will want the logits there.
        extras = [len(more) + self._is_first - n for more, n in zip(tokens, counts, strict=True)]
        self._is_first = False
        return list(map(self._shared.along, self._rows, counts, extras))

    def select(self, rows):
        self._rows = [self._rows[row] for row in rows]

    def cut(self, counts):
        self._rows = [row[: len(row) - n] for row, n in zip(self._rows, counts, strict=True)]

    def read_tree(self, paths):
        return self._shared.over(self._rows[0], paths)


@register_backend
class _SharedBackend(_Backend):
    def __init__(self, model, tokenizer):
        self._shared = model
        super().__init__(model.model, tokenizer)

    @staticmethod
    def handles(model):
        return isinstance(model, SharedLogits)

    def prefers_stepping(self, request):
        return True

    def stepper(self, request, rows_each):
        return _Stepper(self._shared)
