"""Prints pip constraints that hold each dependency to the lowest version in pyproject.toml."""

import re
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
for name, version in dict(re.findall(r'"([\w-]+)(?:\[\w+\])?>=([\d.]+)"', text)).items():
    if name != "setuptools":
        print(f"{name}=={version}")
