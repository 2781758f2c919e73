import jax
import numpy as np
import pytest

from pdjax.utils import trace_cache
from pdjax.utils.trace_cache import cache_traces, jit_with_trace_cache

ONES = np.ones(3, np.float32)


@pytest.fixture
def scale_in_new_process(tmp_path):
    """Calls a cached function with no in-memory state, and also returns whether it was traced."""

    def call(x, factor):
        traces = []

        @jit_with_trace_cache("factor")
        def scale(tree, *, factor):
            traces.append(factor)
            return {"scaled": jax.tree.map(lambda leaf: factor * leaf, tree)}

        with cache_traces(tmp_path):
            return scale(x, factor=factor)["scaled"], bool(traces)

    return call


def test_second_process_does_not_trace(scale_in_new_process):
    assert scale_in_new_process(ONES, 2)[1]
    result, was_traced = scale_in_new_process(4 * ONES, 2)
    assert result.tolist() == [8, 8, 8] and not was_traced


def test_key_covers_arguments_and_source(scale_in_new_process, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "_PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "module.py").write_text("x = 1")
    scale_in_new_process(ONES, 2)
    assert scale_in_new_process(ONES, 3)[0].tolist() == [3, 3, 3]
    assert scale_in_new_process(ONES[:2], 2)[0].tolist() == [2, 2]
    assert scale_in_new_process(ONES.astype(np.uint8), 2)[0].dtype == np.uint8
    assert scale_in_new_process({"a": ONES}, 2)[0].keys() == {"a"}
    (tmp_path / "module.py").write_text("x = 2")
    assert scale_in_new_process(ONES, 2)[1]


@pytest.mark.parametrize("position", [0, 40, 200, -1])
def test_entry_with_one_flipped_bit_is_replaced(scale_in_new_process, tmp_path, position):
    scale_in_new_process(ONES, 2)
    (path,) = tmp_path.iterdir()
    entry = bytearray(path.read_bytes())
    entry[position] ^= 1
    path.write_bytes(entry)
    result, was_traced = scale_in_new_process(ONES, 2)
    assert result.tolist() == [2, 2, 2] and was_traced
    assert not scale_in_new_process(ONES, 2)[1]


def test_entries_of_other_versions_are_removed(scale_in_new_process, tmp_path):
    (old := tmp_path / "0123.trace").write_bytes(b"old")
    (other := tmp_path / "jit_program-cache").write_bytes(b"of JAX")
    scale_in_new_process(ONES, 2)
    assert (old.exists(), other.exists()) == (False, True)
