import pytest

from tests.released.cases import RELEASE
from tests.released.conftest import archives, commit, in_archive  # noqa: F401


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("LIT_BERT_API_KEY", raising=False)


@pytest.fixture(scope="session")
def runs(archives):  # noqa: F811
    """Tiny trained runs of most tasks."""
    return archives[RELEASE] / "runs"
