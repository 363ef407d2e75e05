"""The examples in docs/, so that tests run the very text that people read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def example(page, heading, language="python"):
    """The first block of code under a heading."""
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n", 1)[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def run_example(page, heading, **given):
    names = {"__name__": "example", **given}
    exec(compile(example(page, heading), page, "exec"), names)
    return names
