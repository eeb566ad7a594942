"""A line of tests/slow.txt that names nothing would put its test back into `make test` unseen."""

import pytest
from helpers import ROOT
from slow_list import slow_tests


@pytest.mark.parametrize("entry", slow_tests())
def test_an_entry_names_a_file_or_one_of_its_tests(entry):
    file, _, function = entry.partition("::")
    source = (ROOT / file).read_text("utf-8")
    assert not function or f"def {function}(" in source
