import signal

import numpy as np
import pytest
from hypothesis import settings

from sparsemlp import _threads
from sparsemlp._core.kernels import dispatch
from sparsemlp._data import shards

pytest.register_assert_rewrite("tests.helpers")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(params=dispatch.INSTRUCTION_SETS)
def instruction_set(request):
    """Run a test on each instruction set that this CPU has."""
    default = dispatch.get_instruction_set()
    dispatch.select_instruction_set(request.param)
    yield request.param
    dispatch.select_instruction_set(default)


@pytest.fixture(autouse=True, scope="session")
def restore_sigint_handler():
    """A background job inherits an ignored SIGINT, under which the Ctrl-C tests would never end."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(_threads, "_count_cores", lambda: 4)


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """Turns an array into a read-only memory map that is streamed, however small it is."""
    monkeypatch.setattr(shards, "STREAMED_BYTES", 0)
    monkeypatch.setattr(shards, "SHARD_ENTRIES", 1 << 14)

    def store(X):
        np.save(tmp_path / "X.npy", X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")

    return store
