"""Grammars in XGrammar's EBNF, each with texts that it accepts and texts that it rejects."""

CALLS = '\nx ::= "1"\ny ::= "2" | "2b"'
CASES = {
    "lines": ('root ::= "a"\n  # why\n  x*\n  | "b"\nx\n::= "1"\n"2"', ["a12", "b"], ["a1", "ab"]),
    "hint": ('root ::= w ";"\nw ::= [a-z]+ (=(";" [)]? ")"?))\nv ::= ""', ["ab;"], ["ab", ";"]),
    "escapes": (r'root ::= "\a\b\e" [\f-\r] "\v"', ["\a\b\x1b\f\v"], ["abefv"]),
    "any character": ('root ::= "a" [^]\n  "b" | [] "c"', ["a\nb", "aéb"], ["ab", "c"]),
    "any character, as printed": ('root ::= root_1\nroot_1 ::= "a" [^]', ["ab"], ["a"]),
    "dots": ('root ::= a.b\na.b ::= "1"', ["1"], ["11"]),
    "no maximum": ('root ::= "a"{2, -1}', ["aa", "aaaaa"], ["a"]),
    "lazy": ('root ::= a "c"?\na[lazy, capture="]"] ::= [a-c]+ "b"', ["ab", "bbc"], ["abb"]),
    "max_chars": ('root ::= a "c"\na[max_chars=2] ::= [aé]+', ["aéc"], ["aaac"]),
    "regex": (r'root ::= Regex("\\w.\\d+") "b"', ["a\n12b"], ["é11b", "a1b"]),
    "regex flags": ('root ::= Regex("a.", flags="i")', ["Ab"], ["a\n"]),
    "regex in JSON": ('root ::= Regex("a.*", json_string=true)', ["a b"], ['a"', "a\\n", "a\n"]),
    "substring": ('root ::= Substring("ab", "c", "ab")', ["", "cab", "abc"], ["b", "abab"]),
    "dispatch": (
        f'root ::= TagDispatch(("<a>", x), ("<b", y), excludes=("ab",)){CALLS}',
        ["", "<a", "a<a>1<<b2b<a>1>"],
        ["<a>", "<a>2", "ab", "<b2ab"],
    ),
    "overlapping triggers": (
        f'root ::= TagDispatch(("ab", x), ("b", y), ("aac", y)){CALLS}',
        ["ab1", "b2", "aab1", "aaac2"],
        ["ab2", "b1"],
    ),
    "one dispatch": (
        f'root ::= TagDispatch(\n ("abc", x),\n ("b>", y),\n loop_after_dispatch=false\n){CALLS}',
        ["ab", "abc1", "ab>2"],
        ["abc1a", "ab>"],
    ),
}
