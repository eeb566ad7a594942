"""Each lower bound of pyproject.toml is a release that the tests run on."""

import re

import pytest
from declared import EXTRAS, lower_bounds
from helpers import ROOT
from packaging.version import Version

# tests/check_lowest and tests/engines/run install the lower bounds of these.
TESTED_APART = {"server", "mamba", "vllm"}


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - TESTED_APART))
def test_an_extra_that_is_tested_on_one_release_names_that_release(extra):
    files = ("tests/engines/pins.txt", "requirements/pins.txt")
    text = "".join((ROOT / file).read_text("utf-8") for file in files)
    pins = dict(re.findall(r"^(\S+)==(\S+)$", text, re.MULTILINE))
    for name, bound in lower_bounds(extra).items():
        assert Version(bound) == Version(pins[name]), name
