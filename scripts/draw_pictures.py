"""Draw the pictures of the manual again, from the examples on its pages.

    python -m scripts.draw_pictures tutorial warnings

A page's Python blocks run in turn, in a temporary folder, as far as its last picture. At each line
``![...](pictures/<name>.png)`` the current figure is saved under that name in docs/pictures. If
the blocks wrote an HTML page instead, the picture is the top of that page, in Chromium.
"""

import argparse
import contextlib
import io
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.manual.examples import PAGES, PICTURES, illustrated
from tests.manual.files import FILES

WIDTH = 900  # pixels, a little more than a page's column
DPI = 100


def save(figure: Figure, path: Path) -> None:
    """Save a figure as a small PNG."""
    png = io.BytesIO()
    figure.savefig(png, dpi=min(DPI, WIDTH / figure.get_figwidth()), bbox_inches="tight")
    shrink(png, path)


def photograph(html: Path, path: Path) -> None:
    """Save the top of an HTML page as a small PNG."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": WIDTH}, offline=True)
        page.goto(html.resolve().as_uri())
        shrink(io.BytesIO(page.screenshot()), path)


def shrink(png: io.BytesIO, path: Path) -> None:
    """Save an image in 256 colours, which takes about a third of the space."""
    Image.open(png).convert("RGB").quantize(dither=Image.Dither.NONE).save(path, optimize=True)


def draw(page: str) -> None:
    """Run a page as far as its last picture, and save each picture on the way."""
    names = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        FILES.get(page, lambda: None)()
        for code, picture in illustrated(page):
            if picture is None:
                break
            exec(code, names)
            path = PICTURES / picture
            if plt.get_fignums():
                save(plt.gcf(), path)
                plt.close("all")
            elif written := list(Path().glob("*.html")):
                photograph(max(written, key=lambda file: file.stat().st_mtime), path)
            else:
                raise SystemExit(f"The blocks before {picture} on the page {page} draw nothing.")
            print(f"{path}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="*", help="such as tutorial; by default, every page")
    plt.switch_backend("agg")
    for page in parser.parse_args().pages or PAGES:
        draw(Path(page).stem)
