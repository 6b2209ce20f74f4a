import pytest

from tests.models.server import serving
from xdownscale.models import catalogue


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as running:
        yield running


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {})
