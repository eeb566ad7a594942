"""The work that a schema is charged, and the search that tells whether patterns share a text."""

import json
import subprocess
import sys
from itertools import product
from math import inf

import pytest

from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import ANY_CHARACTER, Difference, Intersection, Repeat
from transformers_cfg._readers.json_schema.report import Report
from transformers_cfg._readers.json_schema.text.patterns import Pattern
from transformers_cfg._readers.json_schema.text.product import has_match
from transformers_cfg._work_meter import unlimited_meter

# Each of these fills a cache: of formats, of patterns, of multiples, or of the kernel's terms.
SCHEMAS = [
    {"format": "date-time"},
    {"patternProperties": {"^a": {}}, "propertyNames": {"format": "hostname", "maxLength": 9}},
    {"pattern": r"^\p{Greek}+(?<!\u03b1)$"},
    {"multipleOf": 0.07, "minimum": 1.5},
    {"patternProperties": {"^[ab]*a[ab]{6}$": {}, "^[ab]*a[ab]{3}[ab]{3}$": {"const": 1}}},
    {"patternProperties": {"^[ab]*a[ab]{12}$": {}, "^[ab]*a[ab]{6}[ab]{6}$": {"const": 1}}},
    {"allOf": [{"pattern": "ab"}, {"pattern": "bc"}, {"pattern": "[cd]$"}]},
]
PRINT_CHARGES = """
import json, sys
from transformers_cfg import Grammar, _work_meter

for schema in json.load(sys.stdin):
    with _work_meter.shared_allowance():
        Grammar.from_json_schema(schema)
        print(round(_work_meter._shared.get().spent, 3))
"""


def charges_in_a_new_process(schemas):
    command = [sys.executable, "-c", PRINT_CHARGES]
    return subprocess.check_output(command, input=json.dumps(schemas), text=True).split()


def test_the_charge_does_not_depend_on_what_the_process_has_read():
    charges = charges_in_a_new_process(SCHEMAS * 2)
    cold, warm = charges[: len(SCHEMAS)], charges[len(SCHEMAS) :]
    assert cold == warm == charges_in_a_new_process(SCHEMAS[::-1])[::-1]


PATTERNS = [
    *("", "^$", "a", "^a+$", "^[ab]{3}$", "^(ab|c)*$", "b$", "^.?.?$", "^[^a]", "^(a?){2}b"),
    *("^(?!ab)[ab]+$", "^(?=.*a)(?=.*b).{2,4}$", r"\ba\b", r"^[\ud800-\udbff]$", "[]"),
]


@pytest.mark.parametrize("lengths", [(0, inf), (0, 1), (3, 3), (5, inf)], ids=str)
def test_the_search_agrees_with_the_kernel(lengths):
    counted = Repeat(ANY_CHARACTER, lengths[0], None if lengths[1] == inf else lengths[1])
    expressions = {source: Pattern(source, unlimited_meter()).expression for source in PATTERNS}
    for (first, a), (second, b) in product(expressions.items(), repeat=2):
        for operator, wanted, avoided in [(Intersection, [a, b], []), (Difference, [a], [b])]:
            expected = lower(Intersection(operator(a, b), counted))[0].has_sentences
            found = has_match(wanted, avoided, lengths, Report(strict=True))
            assert found == expected, (first, operator, second)
