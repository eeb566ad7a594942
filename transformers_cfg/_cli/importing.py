"""Imports the Python type that `--grammar module:Class` names."""

import os
import pkgutil
import re
import sys
from typing import Any

from transformers_cfg._errors import GrammarError

_NAME = re.compile(r"(?P<module>\w+(\.\w+)*|.+\.py):(?P<type>\w+(\.\w+)*)")


def names_a_type(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not os.path.exists(name)


def import_type(name: str) -> Any:
    """The type of `module:Class` or `path/file.py:Class`. A module may be in the current folder."""
    from transformers_cfg._masks.typed import is_type_or_schema

    module, _, inside = name.rpartition(":")
    folder, module = os.path.split(module.removesuffix(".py"))
    # It stays on the path, since a validator may import its neighbours later.
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found = pkgutil.resolve_name(f"{module}:{inside}")
    except Exception as error:  # importing runs the user's code
        raise GrammarError(f"cannot import {name}: {type(error).__name__}: {error}") from None
    if not is_type_or_schema(found):
        raise GrammarError(f"{name} is a {type(found).__name__}; name a type or a schema dict")
    return found
