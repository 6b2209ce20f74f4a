"""The code of the manual's pages and of the docstrings."""

import doctest
import re
from pathlib import Path

import xdownscale as xd
from xdownscale.plotting.plots import Plots

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PICTURES = ROOT / "docs" / "pictures"
#: Pictures that no block of their page draws: they come from a script.
DRAWN_ELSEWHERE = {"north-italy.png", "reliability.png"}
DRAWN_ELSEWHERE |= {  # by case_studies/pictures.py, from real data
    *("correction-vancouver.png", "climate-change-hot-days.png", "stations-series.png"),
    *("predictors-wettest.png", "extremes-bologna.png", "extremes-2023.png", "cyclones-mocha.png"),
}
PUBLIC = {
    **{name: getattr(xd, name) for name in xd.__all__ if callable(getattr(xd, name))},
    **{f"sources.{name}": getattr(xd.sources, name) for name in xd.sources.__all__},
    **{f"plot.{name}": method for name, method in vars(Plots).items() if name[0] != "_"},
}


BLOCK = re.compile(r"```python\n(.*?)```", re.S)
PICTURE = re.compile(r"^!\[[^]]*\]\(pictures/([\w.-]+)\)", re.M)


def blocks(page):
    return BLOCK.findall(PAGES[page].read_text(encoding="utf-8"))


def illustrated(page):
    """A page's code in parts, each with the picture that it draws. The last part has None.

    Blocks that need Earth2Studio are left out, as tests/forecasting runs those.
    """
    parts = PICTURE.split(PAGES[page].read_text(encoding="utf-8"))
    code = []
    for text, picture in zip(parts[::2], [*parts[1::2], None], strict=True):
        code += [block for block in BLOCK.findall(text) if "earth2studio" not in block]
        if picture not in DRAWN_ELSEWHERE:
            yield "\n".join(code), picture
            code = []


def docstring(name):
    """The whole example, with the lines that doctest skips for needing files or a server."""
    return "".join(x.source for x in doctest.DocTestParser().get_examples(PUBLIC[name].__doc__))


def run(*code, **names):
    """Run blocks in turn, and return the names that they made."""
    exec("\n".join(code), names)
    return names
