"""Reads the recipes of docs/install.md.

Usage: install_page.py HEADING LANGUAGE   prints the code block under that heading
"""

import re
import sys
from pathlib import Path

_PAGE = Path(__file__).parents[2] / "docs/install.md"


def recipe(heading, language):
    """The only block in this language between the heading and the next one."""
    sections = re.split(r"^##+ ", _PAGE.read_text("utf-8"), flags=re.MULTILINE)
    [section] = [each for each in sections if each.startswith(f"{heading}\n")]
    [block] = re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)
    return block


if __name__ == "__main__":
    print(recipe(*sys.argv[1:]), end="")
