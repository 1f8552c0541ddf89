import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test data, which is not part of the repository."""
    folder = os.environ.get("GOLDGATE_TEST_DATA")
    if not folder:
        pytest.skip("set GOLDGATE_TEST_DATA to the folder of public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    server = Postgres()
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture(scope="session")
def mlflow(tmp_path_factory):
    from tests.support.registries import mlflow_server

    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture(scope="session")
def oci(tmp_path_factory):
    from tests.support.registries import oci_registry

    with oci_registry(tmp_path_factory.mktemp("oci")) as registry:
        yield registry
