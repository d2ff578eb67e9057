import re
import runpy
from pathlib import Path

import pytest

from tempflax.config_loading import KEYS

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_configuration_page_is_current():
    script = runpy.run_path(ROOT / "docs/make_configuration.py")
    assert script["PAGE"].read_text() == script["page"](), "run docs/make_configuration.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_keys_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert set(re.findall(r"--config\.([a-z_.]*[a-z])", text)) <= set(KEYS)
