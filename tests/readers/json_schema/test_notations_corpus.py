"""Real tools are enforced and read back in each kind of notation."""

import json
from random import Random

from notations import comes_back, families, walk
from schema_oracle import validator_for

from transformers_cfg._chat.tool_definitions import schemas_by_name


def example(schema, rng):
    """A value for the plain schemas of real tools, which the test still validates."""
    schema = rng.choice(schema.get("anyOf") or schema.get("oneOf") or [schema])
    kind = schema.get("type", "string")
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if kind == "object":
        members = list(schema.get("properties", {}).items())
        rng.shuffle(members)
        required = schema.get("required", ())
        return {k: example(v, rng) for k, v in members if k in required or rng.random() < 0.6}
    if kind == "array":
        return [example(schema.get("items", {}), rng) for _ in range(rng.randint(1, 2))]
    texts = ["main", "it's <b>\n", 'a "b" \\ é']
    return rng.choice(
        {"string": texts, "boolean": [True, False], "null": [None]}.get(kind, [1, 30])
    )


@families(["json", "python", "gemma-tokens", "qwen", "glm-tokens", "kimi", "nested-tokens"])
def test_real_tools(family, corpus):
    tools = json.loads((corpus / "tools" / "github-mcp-server.json").read_text())
    rng, valid = Random(0), 0
    for name, schema in schemas_by_name(tools).items():
        grammar, is_valid = family.grammar(schema), validator_for(schema)
        assert is_valid(family.read(walk(grammar, rng), schema, rng)), name
        if is_valid(arguments := example(schema, rng)):
            valid += 1
            assert comes_back(family, grammar, schema, arguments), (name, arguments)
        assert not family.accepts(grammar, family.write(arguments | {"unheard_of": 1})), name
        for key in schema.get("required", ())[:1]:
            lacking = {other: value for other, value in arguments.items() if other != key}
            assert not family.accepts(grammar, family.write(lacking)), name
    assert valid > 100
