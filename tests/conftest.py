import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from longirt.runtime import forget_programs

SHARED = Path(__file__).resolve().parents[2] / "shared"
# Most tests run their compiled code for a fraction of the time that it takes to optimise it in full.
QUICK_COMPILATION = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"


def pytest_configure(config):
    """A fresh cache of compiled code, never the user's. Workers and child processes inherit it, and the flags."""
    if "not study" in config.option.markexpr:
        os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)
    gc.set_threshold(50_000)  # tracing makes millions of small objects, and few cycles
    if not (hasattr(config, "workerinput") and "longirt-cache-" in os.environ.get("LONGIRT_CACHE", "")):
        folder = tempfile.TemporaryDirectory(prefix="longirt-cache-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["LONGIRT_CACHE"] = folder.name


@pytest.fixture(scope="session")
def shared():
    """The folder of reference fits and public data that lies beside the checkout."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.study)], ids=["as fitted", "habits sought"])
def habits_sought(request, monkeypatch):
    """A share by change first tests for habits, which compiles the general route. CI does that in test_habits.py."""
    if not request.param:
        monkeypatch.setattr("longirt.results.population.contrast.with_needed_habits", lambda fit: fit)


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    """Every compiled function holds memory maps. Linux allows a process 65,530, and the suite's models need more."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        forget_programs()
