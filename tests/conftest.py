import uuid

import pytest
from hypothesis import HealthCheck, settings

from msvd_pipeline.storage.folder import Folder
from tests.servers import azure, s3, tls_cluster, web  # noqa: F401
from tests.support import CASES, DATA

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    """An empty folder of each kind of storage."""
    if request.param == "disk":
        return Folder(str(tmp_path))
    return Folder(f"{request.getfixturevalue('s3').url}/{uuid.uuid4().hex}")


@pytest.fixture(scope="session")
def data():
    """The folder of public scans."""
    if not DATA.is_dir():
        pytest.skip("set MSVD_TEST_DATA to a folder of public scans")
    return DATA


@pytest.fixture(scope="session")
def cases():
    """The folder of further public files: meshes, embeddings and rare formats."""
    if not CASES.is_dir():
        pytest.skip("set MSVD_TEST_CASES to a folder of public files")
    return CASES
