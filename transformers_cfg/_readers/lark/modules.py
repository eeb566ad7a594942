"""Finds what each name of a Lark grammar stands for, across the files that it imports."""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path

from lark import Token

from transformers_cfg._errors import GrammarError, Source, did_you_mean
from transformers_cfg._work_meter import WorkMeter, unlimited_meter

from ..files import read_file
from ..typos import unknown_rule
from .syntax import CHARACTER_WORK, Tree, first_token, load_grammar, parse

_IMPORT_WORK = 10  # to look for the file; each of its statements then costs one more unit
_OWN_MODULE = "transformers_cfg.lark"


@dataclass(slots=True, eq=False)
class Definition:
    """A rule, a template or a terminal. `%extend` adds a body, and `%declare` gives none."""

    name: str
    parameters: list[str]
    bodies: list[tuple[Tree, Module]]
    bound_as: str | None = None  # its name in `rules=`, if the caller gives its body

    @property
    def is_terminal(self) -> bool:
        return self.name.isupper()


@dataclass(slots=True, eq=False)
class Module:
    """One file, as one importer sees it: an `%override` changes it for that importer alone."""

    source: Source
    definitions: dict[str, Definition] = field(default_factory=dict)
    # In lark, an importer's `%override` does not reach into terminals, though its `%extend` does.
    for_terminals: dict[str, Definition] = field(default_factory=dict)
    ignored: list[tuple[int, Tree]] = field(default_factory=list)  # each %ignore's offset and body
    options: list[Tree] = field(default_factory=list)  # the statements of %llguidance

    def find(self, name: Token) -> Definition:
        if name not in self.definitions:
            hint = did_you_mean(name, self.definitions) or "; define it, or %import it"
            if len(name) == 3 and name[1] == "-":  # [a-z] reads as an optional rule
                hint = f"; write a class as /[{name}]/"
            raise self.error(name, f"{name.value!r} is not defined{hint}")
        return self.definitions[name]

    def error(self, token: Token, message: str) -> GrammarError:
        return self.source.error(token.start_pos or 0, message)


def load(
    source: Source, statements: list[Tree], path: Path | None, meter: WorkMeter
) -> tuple[Module, dict[Path, Source | None]]:
    """Resolves the names of a parsed grammar, and lists the files that it looked for.

    With a path, it can import files beside or below. A file is listed with None if it is missing,
    and one of lark's own grammars stands in for it.
    """
    loader = _Loader(meter)
    module = loader.load(source, statements, [path] if path else [])
    found = {file: imported for file, (imported, _) in loader.files.items()}
    return module, {**dict.fromkeys(loader.missing), **found}


def bind(module: Module, statements: list[Tree], names: Collection[str]) -> None:
    """Takes the bodies from these rules and terminals, or declares them if they are only used."""
    known = set(module.definitions).union(*map(_names_used, statements))
    for name in names:
        if name not in known:
            raise unknown_rule(module.source, name, sorted(known))
        definition = module.definitions.setdefault(name, Definition(name, [], []))
        if definition.parameters:
            raise GrammarError(f"rules= cannot replace the template {name!r}; name a plain rule")
        if other := definition.bound_as:
            raise GrammarError(f"{other!r} and {name!r} are one imported rule; give one in rules=")
        definition.bodies, definition.bound_as = [], name
        module.for_terminals.pop(name, None)


def _names_used(statement: Tree) -> set[str]:
    """The rules and terminals that a statement uses, apart from its own parameters."""
    parts = list(statement.iter_subtrees())
    symbols = (part.children[0] for part in parts if part.data in ("value", "call", "given"))
    names = {str(s.children[0]) for s in symbols if s.data in ("terminal", "nonterminal")}
    return names.difference(*(part.children for part in parts if part.data == "template_params"))


class _Loader:
    def __init__(self, meter: WorkMeter) -> None:
        self.files: dict[Path, tuple[Source, list[Tree]]] = {}
        self.missing: list[Path] = []
        self.meter = meter

    def load(self, source: Source, statements: list[Tree], chain: list[Path]) -> Module:
        """Makes a file's module. `chain` lists the files being imported, and ends with this one."""
        module = Module(source)
        imported: dict[tuple[str, ...], Module] = {}
        for statement in statements:
            if statement.data == "import":
                self.read_import(module, statement, imported, chain)
        for statement in statements:
            if statement.data in ("rule", "term"):
                _define(module, *_definition(module, statement))
            elif statement.data in ("override", "extend"):
                _change(module, statement.data, *_definition(module, statement.children[0]))
            elif statement.data == "ignore":
                # lark drops the keyword from the tree. It is the last one before the body.
                offset = source.text.rfind("%ignore", 0, first_token(statement).start_pos or 0)
                module.ignored.append((max(offset, 0), statement.children[0]))
            elif statement.data == "options":
                module.options.append(statement)
            elif statement.data == "declare":
                for name in (symbol.children[0] for symbol in statement.children):
                    _define(module, name, Definition(name.value, [], []))
        module.for_terminals = {name: copy(found) for name, found in module.definitions.items()}
        return module

    def read_import(
        self,
        module: Module,
        statement: Tree,
        imported: dict[tuple[str, ...], Module],
        chain: list[Path],
    ) -> None:
        place, *rest = statement.children
        if rest and not isinstance(rest[0], Token):
            words, names = place.children, [(name, name) for name in rest[0].children]
        else:
            *words, name = place.children
            names = [(name, rest[0] if rest else name)]
            if not words:
                raise module.error(name, "expected a grammar and a name, as in %import common.WS")
        key = (place.data, *words)
        if key not in imported:
            imported[key] = self.open(module, words, place.data == "import_rel", chain)
        for name, alias in names:
            definition = imported[key].definitions.get(name)
            if definition is None:
                hint = did_you_mean(name, imported[key].definitions)
                raise module.error(name, f"{'.'.join(words)} has no {name.value!r}{hint}")
            if module.definitions.get(alias) is not definition:
                _define(module, alias, definition)

    def open(self, module: Module, words: list[Token], relative: bool, chain: list[Path]) -> Module:
        file_name = "/".join(words) + ".lark"
        path = chain[-1].parent / file_name if chain else None
        is_standard = file_name in _standard_names()
        if path and (relative or not is_standard) and _is_file(path):
            if path in chain:
                raise module.error(words[0], f"{file_name} imports itself; merge the files")
            if path not in self.files:
                source = read_file(path)
                self.files[path] = source, parse(source, self.meter)
            (source, statements), chain = self.files[path], [*chain, path]
        elif file_name == _OWN_MODULE:
            return _indentation_module()
        elif is_standard:
            if path and relative:
                self.missing.append(path)
            (source, statements), chain = _standard(file_name), []
        else:
            hint = "put it beside this file" if path else "only Grammar.from_file imports files"
            raise module.error(words[0], f"lark has no grammar {file_name}; {hint}")
        work = _IMPORT_WORK + len(statements) + len(source.text) * CHARACTER_WORK
        self.meter.spend(work, "imports too much")
        return self.load(source, statements, chain)


def _definition(module: Module, statement: Tree) -> tuple[Token, Definition]:
    if statement.data == "term":
        name, parameters = statement.children[0], []
    else:
        name, parameters = statement.children[1], statement.children[2].children
    if len(set(parameters)) < len(parameters):
        raise module.error(name, "each parameter of a template needs its own name")
    return name, Definition(name.value, parameters, [(statement.children[-1], module)])


def _define(module: Module, name: Token, definition: Definition) -> None:
    if name in module.definitions:
        message = f"{name.value!r} is defined twice; rename one, or use %override or %extend"
        raise module.error(name, message)
    module.definitions[name.value] = definition


def _change(module: Module, how: str, name: Token, new: Definition) -> None:
    old = module.find(name)
    if how == "override":
        old.parameters, old.bodies = new.parameters, new.bodies
    elif old.bodies and old.parameters == new.parameters:
        old.bodies.insert(0, new.bodies[0])
    else:
        raise module.error(name, "%extend needs a definition with a body and the same parameters")


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long
        return False


def _indentation_module() -> Module:
    """Makes the module of our own rules for indentation, which Lark's syntax cannot define."""
    module = Module(Source("", _OWN_MODULE))
    body = load_grammar.Tree("nonterminal", [Token("RULE", "body")])
    for name, parameters, part in (
        ("indentation", [], load_grammar.Tree("indentation", [])),
        ("indented", ["body"], load_grammar.Tree("block", [body, 0])),
        ("hanging", ["body"], load_grammar.Tree("block", [body, 1])),
    ):
        module.definitions[name] = Definition(name, parameters, [(part, module)])
    return module


def standard_source(file_name: str) -> Source | None:
    """The source of one of lark's own grammars."""
    return _standard(file_name)[0] if file_name in _standard_names() else None


@cache
def _standard_names() -> set[str]:
    return {file.name for file in resources.files("lark.grammars").iterdir()}


@cache
def _standard(file_name: str) -> tuple[Source, list[Tree]]:
    text = (resources.files("lark.grammars") / file_name).read_text(encoding="utf-8")
    source = Source(text, file_name)
    return source, parse(source, unlimited_meter())
