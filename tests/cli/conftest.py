import pytest

from tests.support.history import filled_once


@pytest.fixture(autouse=True)
def _away_from_the_users_cluster(monkeypatch, tmp_path):
    for name in ("KUBERNETES_SERVICE_HOST", "GOLDGATE_DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))


@pytest.fixture
def history(tmp_path_factory, tmp_path, monkeypatch, _away_from_the_users_cluster):
    """A copy of its own, which commands read without being told."""
    history = filled_once(tmp_path_factory.getbasetemp()).copy(tmp_path / "goldgate.db")
    monkeypatch.setenv("GOLDGATE_DATABASE_URL", history.url)
    return history
