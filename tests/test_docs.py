"""The manual's links lead somewhere, and its signatures are the real ones."""

import inspect
import re
from pathlib import Path

import pytest

import scrapy_bcache
from scrapy_bcache import Policy

ROOT = Path(__file__).parent.parent


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.*)", file.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "file", sorted([*ROOT.glob("*.md"), *ROOT.glob("[de]*/*.md")]), ids=lambda file: str(file.relative_to(ROOT))
)
def test_every_link_has_its_file_and_heading(file):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text(encoding="utf-8"))
    targets = [(file.parent / path if path else file, anchor) for path, anchor in links]
    assert [one for one in targets if not one[0].exists() or (one[1] and one[1] not in anchors(one[0]))] == []


@pytest.mark.parametrize("name", ["Policy", "BeautifulCache", "Compact", "bc_engine_factory", "WebDriver"])
def test_the_other_signatures_are_shown_whole(name):
    (shown,) = re.findall(rf"`{name}\((.*?)\)`", (ROOT / "docs/python.md").read_text())
    real = inspect.signature(getattr(scrapy_bcache, name)).parameters.values()
    documented = inspect.signature(eval(f"lambda {shown}: None")).parameters.values()
    assert list(documented) == [parameter.replace(annotation=parameter.empty) for parameter in real]


def test_the_signatures_of_policy_are_shown_as_they_are():
    """Each documented parameter has its real default, and stands after `*` only if it must be given by name."""
    shown = re.findall(r"^\| `(\w+)\((.*?)\)` \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)
    assert len(shown) > 15
    for name, parameters in shown:
        real = inspect.signature(getattr(Policy, name)).parameters
        for parameter in inspect.signature(eval(f"lambda {parameters}: None")).parameters.values():
            assert parameter == real[parameter.name].replace(annotation=parameter.empty), name
