"""The examples on the pages about scores, warnings and figures run as they are written."""

import re
from pathlib import Path

import pytest

from xdownscale.verification.scores import SCORES

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "written"),
    [
        ("verification.md", set()),
        ("warnings.md", {"warnings.csv", "warnings.geojson", "cap", "warning.html"}),
        ("plots.md", {"heat.png", "heat.html"}),
    ],
)
def test_examples(page, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)
    exec("\n".join(blocks), {})
    assert {path.name for path in tmp_path.iterdir()} - {"cache"} == written


def test_every_score_is_listed():
    page = (DOCS / "verification.md").read_text(encoding="utf-8")
    assert [name for name in SCORES if f"`{name}`" not in page] == []
