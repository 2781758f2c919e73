import base64
import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

import pdjax
from pdjax.noise.distributions import Awgn
from tests.support import (
    add_white_noise,
    compute_psnr,
    load_photograph,
    quantize,
    read_image,
    write_image,
)

CLEAN = quantize(load_photograph())
NOISY = quantize(add_white_noise(load_photograph()))


def read_results(name="scores.json"):
    return json.loads(Path(name).read_text())["results"]


@pytest.mark.parametrize("names", [("=a_real", "=a_mean"), ("noisy/=a", "clean/=a")])
def test_evaluate_scores_pairs_for_each_model(cli, names):
    write_image(Path(f"set/{names[0]}.png"), NOISY), write_image(Path(f"set/{names[1]}.png"), CLEAN)
    options = "--model photo --model photo,texture=0 --json scores.json --csv s.csv --save images"
    result = cli("evaluate", "--data", "set", *options.split())
    images = NOISY, pdjax.denoise(NOISY), pdjax.denoise(NOISY, texture=0)
    for index, (entry, image) in enumerate(zip(read_results(), images, strict=True)):
        assert entry["mean"]["psnr"] == pytest.approx(compute_psnr(image, CLEAN), abs=0.002)
        assert f"{entry['mean']['psnr']:.2f}" in result.out
        assert compute_psnr(read_image(Path(f"images/{index}/=a.png")).numpy(), image) > 70
    assert all(word in result.out for word in ("images: 1", "clipping", "rounding", "11 x 11"))
    row = next(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert (row["image"], row["protocol_images"]) == ("'=a", "1")
    assert cli("evaluate", "--data", "set", *options.split()).is_rejection("--overwrite")


@pytest.mark.parametrize("noise", ["awgn:25", "rvin:0.1", "mixed:20,0.1", "signal:20,10"])
def test_evaluate_noise_depends_on_seed(cli, noise):
    write_image(Path("set/a.png"), CLEAN)
    for name, seed in zip("abc", (0, 0, 1), strict=True):
        cli("evaluate", "--data=set", f"--noise={noise}", f"--seed={seed}", f"--json={name}")
    first, again, other = (read_results(name)[1]["mean"]["psnr"] for name in "abc")
    assert first == again != other


def test_evaluate_rejects_incomplete_pairs(cli):
    write_image(Path("set/a_real.png"), NOISY), write_image(Path("set/a_mean.png"), CLEAN)
    write_image(Path("set/b_real.png"), NOISY)
    assert cli("evaluate", "--data=set").is_rejection("b_real.png", "no clean counterpart")
    write_image(Path("set/b_mean.png"), CLEAN[1:])
    assert cli("evaluate", "--data=set").is_rejection("b_real.png", "shape")
    Path("set/b_mean.png").write_text("not an image")
    assert cli("evaluate", "--data=set").is_rejection("b_mean.png")


def test_evaluate_scores_and_submits_sidd(cli):
    blocks = np.stack([NOISY, NOISY[::-1]])[None]
    arrays = {"BenchmarkNoisy": blocks, "ValidationNoisy": blocks[:, :1]}
    for name, array in (arrays | {"ValidationGt": CLEAN[None, None]}).items():
        scipy.io.savemat(f"{name}BlocksSrgb.mat", {f"{name}BlocksSrgb": array})
    expected = pdjax.denoise(blocks)[0]
    assert cli("evaluate", "--data=sidd:.", "--json=scores.json").status == 0
    assert read_results()[1]["mean"]["psnr"] == pytest.approx(
        compute_psnr(expected[0], CLEAN), abs=0.002
    )
    assert cli("evaluate", "--data=sidd:.", "--submit=out").status == 0
    cells = scipy.io.loadmat("out/SubmitSrgb.mat")["DenoisedBlocksSrgb"]
    np.testing.assert_array_equal(cells[0, 1], expected[1], strict=True)
    index, block = Path("out/SubmitSrgb.csv").read_text().splitlines()[2].split(",")
    assert (index, base64.b64decode(block)) == ("1", expected[1].tobytes())


def test_evaluate_submits_dnd(cli):
    noisy = add_white_noise(load_photograph(70, 90))
    Path("images_srgb").mkdir()
    with h5py.File("images_srgb/0001.mat", "w") as file:
        file["InoisySRGB"] = noisy.T
    with h5py.File("info.mat", "w") as file:
        file["boxes"] = np.array([[1, 1, 64, 64], [3, 21, 66, 84]], float).T
        file.create_dataset("info/boundingboxes", data=[[file["boxes"].ref]], dtype=h5py.ref_dtype)
    assert cli("evaluate", "--data=dnd:.").is_rejection("private")
    assert cli("evaluate", "--data=dnd:.", "--submit=out").status == 0
    crops = scipy.io.loadmat("out/0001.mat")["Idenoised"]
    np.testing.assert_array_equal(crops[0, 1], pdjax.denoise(noisy[2:66, 20:84]), strict=True)


def test_evaluate_function_matches_command(cli):
    write_image(Path("set/a_real.png"), NOISY), write_image(Path("set/a_mean.png"), CLEAN)
    cli("evaluate", "--data=set", "--json=scores.json")
    for data in ("set", Path("set"), [(NOISY, CLEAN)]):
        actual = pdjax.evaluate("photo", data)["results"][1]
        assert (actual["model"], actual["mean"]["psnr"]) == (
            "photo",
            read_results()[1]["mean"]["psnr"],
        )


def test_evaluate_takes_models_and_functions_together_with_any_noise():
    def blur_in_place(image):
        image[1:] = (image[1:] + image[:-1]) / 2
        return image

    denoisers = {"texture": "texture", "blur": blur_in_place, "identity": lambda image: image}
    report = pdjax.evaluate(denoisers, [load_photograph()], noise=Awgn((25, 25)), texture=1)
    noisy, texture, blur, identity = (result["mean"]["psnr"] for result in report["results"])
    assert noisy == identity == pytest.approx(20.5, abs=0.5)
    assert texture > blur > noisy + 1
    with pytest.raises(pdjax.InputError, match="turned shape"):
        pdjax.evaluate(lambda image: image[1:], [load_photograph()], noise="awgn:5")


def test_model_option_names_a_function(cli):
    Path("my_baselines.py").write_text("def darken(image):\n    return image / 2\n")
    write_image(Path("data/a.png"), np.full((16, 16, 3), 102, np.uint8))
    arguments = "evaluate", "--data=data", "--noise=none"
    assert "13.98" in cli(*arguments, "--model=my_baselines:darken").out
    assert cli(*arguments, "--model=my_baselines:absent").is_rejection("no function absent")
    assert cli(*arguments, "--import=absent_module").is_rejection("cannot import absent_module")
