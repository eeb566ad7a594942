"""Imports the Python type that `--grammar module:Class` names."""

import importlib.util
import os
import re
import sys
from operator import attrgetter
from types import ModuleType
from typing import Any

from transformers_cfg._errors import GrammarError

_NAME = re.compile(r"(?P<module>\w+(\.\w+)*|.+\.py):(?P<type>\w+(\.\w+)*)")


def names_a_type(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not os.path.exists(name)


def import_type(name: str) -> Any:
    """The type of `module:Class` or `path/file.py:Class`. A module may be in the current folder."""
    from transformers_cfg._masks.typed import is_type_or_schema

    module, _, inside = name.rpartition(":")
    load = _import_file if module.endswith(".py") else importlib.import_module
    # The folder stays on the path, since a validator may import its neighbours later.
    sys.path.insert(0, os.path.abspath(os.path.dirname(module)))
    try:
        found = attrgetter(inside)(load(module))
    except Exception as error:  # importing runs the user's code
        raise GrammarError(f"cannot import {name}: {type(error).__name__}: {error}") from None
    if not is_type_or_schema(found):
        raise GrammarError(f"{name} is a {type(found).__name__}; name a type or a schema dict")
    return found


def _import_file(path: str) -> ModuleType:
    """The module in this very file, even if another has its name, as one called types.py does."""
    path = os.path.abspath(path)
    name = re.sub(r"\W", "_", path.removesuffix(".py"))
    if getattr(sys.modules.get(name), "__file__", None) != path:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        # pydantic looks up a type's forward references here.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
