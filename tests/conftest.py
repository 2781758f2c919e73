import os
import signal
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

from pdjax.cli.main import main

os.environ["JAX_NUM_CPU_DEVICES"] = "1"
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=8, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """The quick tests spend their time compiling. The slow ones run optimised programs."""
    if config.option.markexpr == "not slow":
        import jax

        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for all workers and the programs that they start, away from the user's own."""
    import jax

    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ["XDG_CACHE_HOME"] = str(root / "cache")
    directory = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(root / "jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def shared():
    if "PDJAX_SHARED" not in os.environ:
        pytest.skip("PDJAX_SHARED does not name the directory of data sets")
    return Path(os.environ["PDJAX_SHARED"])


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def is_rejection(self, *words):
        """Whether it failed with one line that contains all of `words`."""
        one_line = len(self.err.splitlines()) == 1
        return self.status != 0 and one_line and all(word in self.err for word in words)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `pdjax` in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, handler)
        return Result(exit_info.value.code, *capsys.readouterr())

    return run
