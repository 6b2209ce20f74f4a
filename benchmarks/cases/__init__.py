"""The cases, in the order of the table."""

import importlib

from benchmarks.job import CASES

__all__ = ["CASES"]

for _name in "reshaping forecasting downscaling verification climate hazards files".split():  # noqa: SIM905
    importlib.import_module(f"{__name__}.{_name}")
