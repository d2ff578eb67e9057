import os
import shutil
from pathlib import Path

import pytest
from helpers import tiny_settings, write_tiny_bert, write_tiny_data
from hypothesis import settings

import tempflax

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TEMPFLAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("TEMPFLAX_DATA"):
        pytest.skip("TEMPFLAX_DATA does not name the folder with longeval/, arxiv/ and exports/")
    return Path(os.environ["TEMPFLAX_DATA"])


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("tiny_bert"))


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("tiny_data"))


@pytest.fixture(scope="session")
def tiny_config(tiny_bert, tiny_data):
    """Dotted keys for a run of all four phases that takes seconds. Change copies only."""
    return tiny_settings(tiny_bert, tiny_data)


@pytest.fixture(scope="session")
def finished_run(tiny_config, tmp_path_factory):
    """The workdir of `tiny_config`. Read it only; `run_copy` may be changed."""
    workdir = tmp_path_factory.mktemp("finished") / "run"
    tempflax.run(tiny_config, workdir)
    return workdir


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")
