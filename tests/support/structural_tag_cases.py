"""Short ways to write structural tags, and cases for each type of format."""


def of(type, **fields):
    return {"type": type, **fields}


def const(value):
    return of("const_string", value=value)


def token(name_or_id):
    return of("token", token=name_or_id)


def tag(begin, content, end):
    return of("tag", begin=begin, content=content, end=end)


def in_turn(*elements):
    return of("sequence", elements=list(elements))


def schema(document, **options):
    return of("json_schema", json_schema=document, **options)


def triggered(triggers, *tags, **options):
    return of("triggered_tags", triggers=triggers, tags=list(tags), **options)


def whole(format):
    return of("structural_tag", format=format)


TEXT, DIGITS = of("any_text"), of("regex", pattern=r"\d+")
F, G = tag("<f=a>", DIGITS, "</f>"), tag("<g>", const("x"), "</g>")
PAIR = {"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}, "required": ["a", "b"]}
PAIR["type"] = "object"

# For each case: a format, texts that it accepts, and texts that it rejects. XGrammar agrees.
CASES = {
    "const_string": (const("é\n"), ["é\n"], ["", "é"]),
    "regex": (of("regex", pattern=r"^a.\d$"), ["a\n1"], ["a1", "aa٣"]),
    "ebnf": (of("grammar", grammar='root ::= "(" root ")" | [^]'), ["((x))"], ["(x", "()"]),
    "lark": (of("grammar", grammar='start: "a"+ "b"', syntax="lark"), ["aab"], ["b"]),
    "json_schema": (
        schema(PAIR),
        ['{"a":1,"b":""}', '{\n\n "a" :\t1 , "b": "x"   }'],
        ['{"b":"","a":1}', '{"a":1}', '{"a":1,"b":"","c":1}', ' {"a":1,"b":""}'],
    ),
    "any_order": (schema(PAIR, any_order=True), ['{"b":"","a":1}'], ['{"a":1}']),
    "max_whitespace_cnt": (
        schema({"type": "array"}, max_whitespace_cnt=2),
        ["[  1\n\n,\t 2]"],
        ["[   1]", "[1,\n\n\n2]"],
    ),
    "a schema's excludes": (
        schema({"type": "object"}, excludes=["no"]),
        ['{"n": ["o", "on"]}'],
        ['{"no": 1}', '{"a": ["snow"]}'],
    ),
    "qwen_xml_parameter": (
        of("qwen_xml_parameter", json_schema=PAIR),
        ["<parameter=a>\n1\n</parameter>\n<parameter=b>\nx\n</parameter>"],
        ['{"a":1,"b":""}', "<parameter=a>x</parameter><parameter=b></parameter>"],
    ),
    "any_text": (of("any_text", excludes=["aab"]), ["", "aa\nb"], ["aaab."]),
    "max_chars": (of("any_text", max_chars=2, excludes=["b"]), ["aa"], ["aaa", "b"]),
    "sequence": (in_turn(const("a"), DIGITS), ["a12"], ["12", "a"]),
    "or": (of("or", elements=[const("a"), DIGITS]), ["a", "12"], ["a12"]),
    "optional": (of("optional", content=const("a")), ["", "a"], ["aa"]),
    "star": (of("star", content=const("ab")), ["", "abab"], ["aba"]),
    "plus": (of("plus", content=const("a")), ["a", "aaa"], [""]),
    "repeat": (of("repeat", min=2, max=3, content=const("a")), ["aa", "aaa"], ["a", "aaaa"]),
    "no maximum": (of("repeat", min=2, max=-1, content=const("a")), ["a" * 9], ["a"]),
    "tag": (tag("[", TEXT, ["]", "))"]), ["[a)]", "[))"], ["[a", "[a]b]", "[))a]"]),
    "the nearest end": (tag("[", tag("(", TEXT, ")"), "]"), ["[(])]"], ["[())]"]),
    "tags_with_separator": (
        of("tags_with_separator", tags=[F, G], separator=","),
        ["", "<g>x</g>,<f=a>1</f>"],
        ["<g>x</g>,", "<g>x</g><g>x</g>", "a"],
    ),
    "exactly one of several": (
        of("tags_with_separator", tags=[G], separator="", at_least_one=True, stop_after_first=True),
        ["<g>x</g>"],
        ["", "<g>x</g><g>x</g>"],
    ),
    "triggered_tags": (
        triggered(["<f", "<g"], F, G, excludes=["!"]),
        ["", "a<<f=a>1</f>b<g>x</g><"],
        ["<f", "<f=b>1</f>", "a!", "<g>y</g>"],
    ),
    "at_least_one": (
        triggered(["<g"], G, at_least_one=True),
        ["<g>x</g>", "<g>x</g>a<g>x</g>b"],
        ["", "a", "a<g>x</g>"],
    ),
    "stop_after_first": (
        triggered(["<g"], G, stop_after_first=True),
        ["a", "a<g>x</g>"],
        ["<g>x</g>a"],
    ),
    "triggers inside a tag": (tag("[", triggered(["<g"], G), "]"), ["[a<g>x</g>]"], ["[]a]"]),
    "dispatch": (
        of("dispatch", rules=[["#", DIGITS], ["@", const("me")]], excludes=["!"]),
        ["a#1 @me"],
        ["#a", "@", "!"],
    ),
    "a dispatch that ends": (
        tag("[", of("dispatch", rules=[["@", const("me")]], loop=False), "]"),
        ["[]]", "[a@me]"],
        ["[@me ]"],
    ),
}


ARGUMENTS = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer", "minimum": 0, "maximum": 12},
        "unit": {"enum": ["km", "mi"]},
        "flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
        "place": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
    "required": ["text", "count"],
}
STYLES = ["json", "gemma", "qwen_xml", "minimax_xml", "minimax_m3_xml", "glm_xml", "cohere_xml"]
STYLES += ["deepseek_xml", "deepseek_v4_1_xml", "kimi_k3_xml"]

# The fuzzers damage these.
FUZZED = [
    *(whole(format) for format, _, _ in CASES.values()),
    *(schema(ARGUMENTS, style=style, excludes=["ab"]) for style in STYLES),
    *(schema(True, style=style, max_whitespace_cnt=1) for style in STYLES),
    {"structures": [{"begin": "<f=a>", "schema": PAIR, "end": "</f>"}], "triggers": ["<f"]},
    of("token_dispatch", rules=[[1, of("exclude_token", exclude_tokens=[3])]], loop=False),
    of(
        "token_triggered_tags",
        trigger_tokens=["<g>"],
        tags=[tag(token(1), of("any_tokens", max_tokens=3), token("a"))],
    ),
]
