import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data that XDOWNSCALE_TEST_DATA names; without it the test is skipped."""
    folder = os.environ.get("XDOWNSCALE_TEST_DATA")
    if not folder:
        pytest.skip("XDOWNSCALE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """Keep every test out of the user's own cache and mirror."""
    monkeypatch.setenv("XDOWNSCALE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("XDOWNSCALE_MIRROR", raising=False)
