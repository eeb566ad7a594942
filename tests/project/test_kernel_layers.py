"""A folder of the kernel includes only from itself and from the folders before it."""

import re

from helpers import ROOT

LAYERS = ["base", "terms", "compile", "masks", "matcher", "python"]


def test_includes_go_one_way():
    files = [path for path in (ROOT / "kernel").rglob("*") if path.is_file()]
    assert {path.parent.name for path in files} == set(LAYERS)
    for path in files:
        included = re.findall(r'#include "([^/"]*)', path.read_text("utf-8"))
        assert set(included) <= set(LAYERS[: LAYERS.index(path.parent.name) + 1]), path
