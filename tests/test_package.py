import os
import subprocess
import sys
from pathlib import Path

import pytest

import xdownscale as xd
from xdownscale.models.weights import SHIPPED_FOLDER

EXAMPLE = Path(__file__).parents[1] / "examples" / "early_warning.py"


def test_importing_loads_no_heavy_library():
    code = "import sys, xdownscale; print(*{'torch', 'matplotlib', 'pooch'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", code], text=True).strip()


@pytest.mark.parametrize("name", xd.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(xd, name).__doc__


def test_shipped_weights_stay_under_five_megabytes():
    assert sum(file.stat().st_size for file in SHIPPED_FOLDER.iterdir()) < 5e6


def test_the_readme_example_scores_and_draws(tmp_path):
    environment = {**os.environ, "MPLBACKEND": "agg"}
    printed = subprocess.check_output(
        [sys.executable, EXAMPLE], cwd=tmp_path, env=environment, text=True
    )
    assert printed.split()[:2] == ["terrain", "bicubic"]
    terrain, bicubic = next(line for line in printed.splitlines() if "rmse" in line).split()[-2:]
    assert float(terrain) < float(bicubic)
    assert (tmp_path / "early_warning.png").read_bytes().startswith(b"\x89PNG")
    assert "Snake River plain" in (tmp_path / "early_warning.html").read_text(encoding="utf-8")
