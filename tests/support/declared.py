"""Reads the requirements of pyproject.toml, so that no script needs a copy of them.

Usage: declared.py extras            prints the name of each extra
       declared.py lowest GROUP...   prints each requirement, pinned to its lower bound

A group is `build`, `dependencies` or the name of an extra.
"""

import sys
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement

_FILE = tomlkit.parse((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")).unwrap()

EXTRAS = _FILE["project"]["optional-dependencies"]
GROUPS = {
    "build": _FILE["build-system"]["requires"],
    "dependencies": _FILE["project"]["dependencies"],
    **EXTRAS,
}


def lower_bounds(*groups):
    """The version after `>=`, by package."""
    bounds = {}
    for requirement in (Requirement(line) for group in groups for line in GROUPS[group]):
        versions = [each.version for each in requirement.specifier if each.operator == ">="]
        if len(versions) != 1:
            raise ValueError(f"give {requirement.name} one lower bound, with >=, in pyproject.toml")
        bounds[requirement.name] = versions[0]
    return bounds


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["extras"]:
            print(*EXTRAS, sep="\n")
        case ["lowest", *groups]:
            print(*map("==".join, lower_bounds(*groups).items()), sep="\n")
        case _:
            sys.exit(__doc__)
