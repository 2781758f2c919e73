from pathlib import Path

import numpy as np
import pytest

import pdjax
from pdjax.data.pairs import find_pairs
from pdjax.serialization.pytorch_import import import_pytorch_model
from tests.support import compute_psnr


class CodeExecutionProbe:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_convert_runs_no_code_from_npz(cli):
    np.savez("net.npz", weight=np.array([CodeExecutionProbe()]))
    assert cli("convert", ".", "out").is_rejection("net.npz")
    assert not Path("executed").exists()


def test_convert_reads_pth_and_runs_no_code(cli, shared):
    torch = pytest.importorskip("torch")
    for stem in ("net", "est_net"):
        arrays = np.load(shared / "reference" / "gray" / f"{stem}.npz")
        torch.save({name: torch.tensor(array) for name, array in arrays.items()}, f"{stem}.pth")
    assert cli("convert", ".", "a").status == 0
    assert cli("convert", shared / "reference" / "gray", "b").status == 0
    assert Path("a").read_bytes() == Path("b").read_bytes()
    torch.save({"weight": CodeExecutionProbe()}, "net.pth")
    assert cli("convert", ".", "c").is_rejection("more than plain weights")
    assert not Path("executed").exists()


@pytest.mark.parametrize("kind", ["color", "gray"])
@pytest.mark.slow
def test_authors_weights_match_authors_outputs(shared, cli, kind):
    directory = shared / "reference" / kind
    assert cli("convert", directory, "theirs.safetensors").status == 0
    model, expected = pdjax.load("theirs.safetensors"), dict(np.load(directory / "expected.npz"))
    noisy = np.atleast_3d(expected.pop("noisy")) / np.float32(255)
    crop, levels = noisy[:64, :64], np.repeat([25 / 75, 0.1], noisy.shape[-1])
    actual = {
        "maps": pdjax.estimate_noise(model, crop),
        "blind": model(crop),
        "non_blind": model(crop, levels),
        "stride2": pdjax.pd_refine(model, noisy)[96:156, 96:156],
        "stride3": pdjax.pd_refine(model, noisy, stride=3)[96:156, 96:156],
    }
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], np.atleast_3d(array), 0, 1e-4, err_msg=name)


@pytest.mark.slow
def test_authors_weights_score_on_cc15(shared):
    model = import_pytorch_model(shared / "reference" / "color")
    pairs = (pair.read() for pair in find_pairs(shared / "data" / "pairs" / "cc15"))
    scores = [compute_psnr(pdjax.denoise(noisy, model, stride=2), clean) for noisy, clean in pairs]
    assert np.mean(scores) == pytest.approx(35.82, abs=0.05)
