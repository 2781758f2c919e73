import json
from pathlib import Path

import pytest

import pdjax
from pdjax.experiments import runs
from pdjax.experiments.registry import EXPERIMENTS
from tests.support import add_white_noise, compute_psnr, load_photograph, quantize, write_image

CLEAN = quantize(load_photograph())
NOISY = quantize(add_white_noise(load_photograph()))


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_experiment_writes_correct_scores(cli, monkeypatch, name):
    """With stand-ins for the small models, whose training has tests of its own."""
    for directory in ("cbsd68", "set12"):
        write_image(
            Path(f"clean/{directory}/a.png"), CLEAN[..., 0] if directory == "set12" else CLEAN
        )
    for directory in runs.REAL_SET_NAMES:
        write_image(Path(f"pairs/{directory}/a_real.png"), NOISY)
        write_image(Path(f"pairs/{directory}/a_mean.png"), CLEAN)
    substitutes = {"basis": "basis", "residual": "texture-control", "texture": "texture"}
    monkeypatch.setattr(runs, "train", lambda r, *_, **__: pdjax.load(substitutes[r.net.kind]))
    result = cli("evaluate", "--experiment", name, "--data=.")
    assert result.status == 0
    assert Path(f"results/{name}/results.txt").read_text() == result.out
    records = json.loads(Path(f"results/{name}/results.json").read_text())
    assert {record["protocol"]["images"] for record in records} == {1}
    for record in (record for record in records if "results" in record):
        noisy_psnr, *others = (result["mean"]["psnr"] for result in record["results"])
        assert max(others) > noisy_psnr + 1
        if record["protocol"]["noise"] == "real":
            assert noisy_psnr == pytest.approx(compute_psnr(NOISY, CLEAN), abs=0.002)
