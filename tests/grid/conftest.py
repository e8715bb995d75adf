import pytest

from tests.conftest import empty_cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """A result that cannot be kept goes into the cache."""
    monkeypatch.setenv("PERFGATE_CACHE", empty_cache(tmp_path / "cache"))
