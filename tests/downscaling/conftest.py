import pytest

import xdownscale as xd
from tests.grids_for_tests import mountains


@pytest.fixture(scope="session")
def fine():
    return xd.standardize(mountains())


@pytest.fixture(scope="session")
def coarse(fine):
    return xd.coarsen(fine, 8)
