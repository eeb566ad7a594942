"""Grammars in llguidance's Lark, each with texts that it accepts and texts that it rejects."""

import json


def inline(schema, **options):
    return f"%json {json.dumps(schema | {'x-guidance': options} if options else schema)}"


ANY_TEXT = "\nTEXT: /(.|\\n)*/"
BLANKS = "\n%ignore / +/"
POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer", "minimum": 1}, "on": {"type": "boolean"}},
    "required": ["x"],
    "additionalProperties": False,
}
FLAGS = {"type": "array", "items": {"type": "boolean"}}
CASES = {
    "counts": (
        'start: "a"{2} "b"{,2} C\nC: "c"{2,} "d"{ 1, 2 }',
        ["aaccd", "aabbccccdd"],
        ["accd", "aabbbccd", "aacd", "aaccddd"],
    ),
    "names and comments": (
        '# one\nstart: one-item -> x // two\n  | A-1 # three\n\n?one-item: "a#"\nA-1: "b"',
        ["a#", "b"],
        ["a"],
    ),
    "escapes": (
        r'start: "\/\b\\\"\u00e9\ud83d\ude00"{1} "é"i "x".."\u007a"',
        ['/\b\\"é😀Éz'],
        ['\\/\b\\"é😀éx', '/\b\\"é😀éw'],
    ),
    "imports": (
        "start: (S | N){2}\n%import common (C_COMMENT, DIGIT)\n%import common.LETTER -> L\n"
        'S: C_COMMENT | "<" | "<>"\nN: L DIGIT',
        ["/*a*/b1", "<><", "a1<>"],
        ["/*a*/*/b1", "a1"],
    ),
    "POSIX classes": ("start: /[[:alpha:]_][[:^digit:]]/", ["aé", "_-"], ["éa", "a1"]),
    "Rust's escapes": (r"start: /\x{1F600}(?<n>\p{Greek})(?i)k/", ["😀λK"], ["😀lk", "😀λx"]),
    "Rust's classes": (
        r"start: /[a-e--c][\w&&[^\d]]\s/{1}",
        ["a\u0301 ", "eé\x85"],
        ["ca ", "a1 ", "a² ", "aa\x1c"],
    ),
    "flags": (r"start: /a.b/s{1} /(?s:.)./ /c d/xi", ["a\nb\nxCd"], ["a\nb\n\ncd", "axbxxc d"]),
    "anchors": ('start: /^a$/{1} "b"', ["ab"], ["a"]),
    "schema": (
        f'start: "f(" {inline(POINT)} ")"',
        ['f({"x":1})', 'f({ "x" :\n\n 20,  "on":true })'],
        ['f({"x":0})', 'f( {"x":1})', 'f({"x":1} )', 'f({"on":true,"x":1})'],
    ),
    "schema over lines": (
        'start: (a ";")+\na: %json {\n "enum": ["#/}", "<|"]\n} // why',
        ['"#/}";"<|";'],
        ['"#";'],
    ),
    "compact schema": (
        f"start: {inline(FLAGS, whitespace_flexible=False)}",
        ["[true,false]"],
        ["[true, false]", "[ ]"],
    ),
    "separators": (
        "start: "
        + inline(POINT, whitespace_flexible=False, item_separator=", ?", key_separator=": "),
        ['{"x": 1, "on": true}', '{"x": 1,"on": true}'],
        ['{"x":1}', '{"x": 1,  "on": true}'],
    ),
    "blanks in a schema": (
        f"start: {inline(FLAGS, whitespace_pattern=' +')}",
        ["[  true , true]"],
        ["[\ntrue]"],
    ),
    "ignored text": (
        f'start: "a"{{0,2}} b\nb: "b" | "c" b{BLANKS}',
        ["a  ac b", "b"],
        [" b", "b "],
    ),
    "ignored text first": (
        f'%llguidance {{"allow_initial_skip": true, "no_forcing": true}}\nstart: "a" "b"{BLANKS}',
        ["  a b"],
        ["a b "],
    ),
    "ignored comment": (
        'start: "a" B{1}\nB: /[b-c]+/ & ~"bb"\n%ignore /#[^\\n]*/\n%ignore "\\n"',
        ["a#x\nbc"],
        ["a#b", "a\nbb"],
    ),
    "lazy": ('start: a "c"\na[capture="n", lazy]: /[a-c]+/ "b"', ["abc", "bbc"], ["abbc", "bc"]),
    "capture": (f'start: a\na[capture]: "a" "b"{BLANKS}', ["a b"], ["a"]),
    "suffix": (
        'start: a b\na[suffix="ab", stop_capture="s"]: /[ab]*/\nb[suffix=END]: /c*/\nEND: /[.;]/',
        ["aab.", "bbabcc;"],
        ["abab.", "a.", "abc"],
    ),
    "calls in free text": (
        'start: (f | g)* tail\ntail: TEXT\nf: f-head "f>" /[0-9]/\ng: g-head "g>"\n'
        f'f-head[lazy]: TEXT "<="\ng-head[lazy]: TEXT "<="{ANY_TEXT}',
        ["", "a<", "a<=f>1<<=g>b"],
        ["<=", "a<=f>x", "<=g><=h>"],
    ),
    "calls by left recursion": (
        f'start: calls TEXT\ncalls: calls head "1" |\nhead[suffix="<="]: TEXT{ANY_TEXT}',
        ["a<=1b", "<"],
        ["a<=2", "<=1<="],
    ),
    "an optional call": (
        f'start: [head "1;"] TEXT\nhead[lazy]: TEXT "<"{ANY_TEXT}',
        ["a", "a<1;b<2"],
        ["a<2;"],
    ),
    "pieces before a lazy rule": (
        'start: words end "!"\nwords: WORD*\nWORD: /[ab<>]+/ & ~/.*<>.*/\nend[lazy]: /.*<>/',
        ["ab<>!", "a b<>!"],
        ["a<>b<>!", "<>g<>!"],
    ),
    "and, not": (
        'start: A\nA: /[ab]+/ "c"? & ~/.*bb.*/ & /.{2,3}/ | "d" ~"d"',
        ["ab", "abc", "d", "dbb"],
        ["abb", "a", "abab", "dd"],
    ),
    "not binds tightly": ('start: A\nA: ~"a"+ & /a*/', ["", "aa"], ["a"]),
    "chunks": (
        'start: %regex {"substring_chunks": ["ab", "c", "ab"]} "."',
        [".", "cab.", "abc."],
        ["b.", "abab."],
    ),
    "words": (
        'start: W\nW: "<" %regex {"substring_words": "to  b_2?! é"} ">"',
        ["<>", "<  b_2?!>", "<?! é>"],
        ["<to >", "<b>", "<?>"],
    ),
    "characters": ('start: %regex {"substring_chars": "abéc"}', ["", "bé"], ["ac"]),
    "nested grammar": (
        'start: "<" %lark {\n  start: item item\n  item: "b"\n  %ignore "_"\n} item\nitem: ">"',
        ["<b__b>"],
        ["<_bb>", "<bbb"],
    ),
    "each once": (
        'start: set::0\nset::_: "." %if is_ones([0:3])\n'
        + "".join(f'| "{c}" set::set_bit({n}) %if bit_clear({n})\n' for n, c in enumerate("xyz")),
        ["zxy.", "xyz."],
        ["xy.", "xyzx."],
    ),
    "counters": (
        'start: n::0x10\nn::_: "(" n::incr([4:6]) | ")" n::decr([4:6])\n'
        '| "=" %if eq([4:6], 3) | "0" %if is_zeros(_) | "<" %if and(lt(_, 32), ne(_, 0))\n'
        '| ">" %if or(gt([4:8], 2), not(ge([4:8], 1))) | "l" %if le([4:5], 0)',
        ["((((=", "))(<", ")0", "((>", ")>", "(l", "((()(="],
        ["(=", "((()=", "0", "(<", "(>", "l"],
    ),
    "masks": (
        'start: m::5\nm::_: "o" m::bit_or(0x3) | "a" m::bit_and(6) | "c" m::clear_bit(2)\n'
        '| ("1" %if bit_count_eq(_, 1) | "2" %if bit_count_ge([0:2], 2)) "." | end::_\n'
        'end::_: "s" %if bit_set(2) | "t" %if and(true, bit_count_lt(_, 1))',
        ["a1.", "o2.", "oas", "act"],
        ["1.", "2.", "cs", "at"],
    ),
}
