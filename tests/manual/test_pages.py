"""Every example in the manual has a test, and every link leads somewhere."""

import re

from tests.support.manual import PAGES, ROOT, blocks

RUN_ELSEWHERE = {
    ("README.md", "agentruntime"),  # It runs these tests.
    ("performance.md", "Against other runtimes"),  # A benchmark.
    ("storage.md", "The stored fixtures"),  # It rewrites a fixture.
}


def test_some_test_takes_up_each_example():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    found = {(page, heading) for page in PAGES for heading, language, _ in blocks(page) if language in ("python", "sh")}
    taken = set(re.findall(r'example\(\s*"([^"]+)",\s*"([^"]+)"', tests))
    assert found - taken == RUN_ELSEWHERE


def test_each_link_leads_to_a_file_and_a_heading():
    for page, path in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", path.read_text()):
            file = path.parent / target if target else path
            assert file.exists(), (page, target)
            assert not anchor or anchor in anchors(file), (page, anchor)


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.+)", file.read_text())
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
