"""The examples in the README and docs/, so that tests run the very text that people read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]+)$|^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each block of code, with the heading that it stands under and its language."""
    heading = ""
    for title, language, code in _HEADING_OR_BLOCK.findall(PAGES[page].read_text()):
        if title:
            heading = title
        else:
            yield heading, language, code


def example(page, heading, language="python"):
    """All the code in one language under a heading."""
    found = [code for *place, code in blocks(page) if place == [heading, language]]
    assert found, f"{page} has no {language} under {heading!r}"
    return "\n".join(found)


def run_example(page, heading, **given):
    names = {"__name__": "example", **given}
    exec(compile(example(page, heading), page, "exec"), names)
    return names
