import pytest
from hypothesis import settings

from ladderkit import paths
from ladderkit.runtime import backend
from ladderkit.runtime.backend import has_gpu
from ladderkit.sim import Simulator

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    # With LADDERKIT_BACKEND=gpu, has_gpu raises rather than letting the GPU tests skip.
    if not has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(autouse=True, scope="session")
def nobodys_course(tmp_path_factory):
    """What the tests solve is not recorded as the reader's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "COURSE", tmp_path_factory.mktemp("checkout") / "my-course")
        yield


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(backend, "current", Simulator)
