"""docs/install.md repeats requirements of pyproject.toml. tests/check_installs runs its recipes."""

import re

from declared import GROUPS
from install_page import recipe
from packaging.requirements import Requirement


def quoted_requirements(heading):
    return set(map(Requirement, re.findall(r'"([\w-]+>=.*?)"', recipe(heading, "sh"))))


def test_the_recipe_without_torch_names_every_other_dependency():
    declared = set(map(Requirement, GROUPS["dependencies"]))
    named = quoted_requirements("Without torch")
    assert named <= declared
    assert {each.name for each in declared - named} == {"accelerate", "torch", "transformers"}


def test_the_recipe_for_llama_cpp_names_its_extra():
    assert quoted_requirements("Adding llama.cpp") == set(map(Requirement, GROUPS["llama-cpp"]))
