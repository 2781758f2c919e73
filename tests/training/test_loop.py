import dataclasses
import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import chex
import filelock
import fsspec
import jax
import numpy as np
import pytest
from etils import epath

import pdjax
from pdjax.serialization import migrations
from pdjax.serialization.checkpoints import read_checkpoint
from pdjax.training.run_directory import RunDirectory
from tests.support import (
    add_white_noise,
    build_random_model,
    compute_psnr,
    load_photograph,
    quantize,
    write_image,
)

TRAIN = Path(__file__).parents[2] / "train.py"
SMALL = "{kind: dncnn, depth: 3, width: 8}"
COMMON = ["patch=16", "batch=4", "optimizer.algorithm=adam", "optimizer.warmup=0"]
SETTINGS = {
    "texture": [*COMMON, f"net.backbone={SMALL}", f"net.siamese={SMALL}"],
    "paper-basis": [*COMMON, f"net.backbone={SMALL}", f"net.estimator={SMALL}"],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_image(
        tmp_path_factory.mktemp("data") / "a.png", quantize(load_photograph(99, 99))
    ).parent


def build_arguments(data, out, steps, *extra, recipe="texture"):
    settings = [f"--set={setting}" for setting in (*SETTINGS[recipe], "generated_probability=0")]
    options = f"--recipe={recipe}", f"--data={data}", f"--out={out}", f"--steps={steps}"
    return [*options, *settings, *map(str, extra)]


def start_training(arguments, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, TRAIN, *arguments], env=environment)


def read_weights(run):
    return read_checkpoint(epath.Path(run)).state["variables"]


def wait_until(process, condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is false after {timeout} s"
        assert process.poll() is None
        time.sleep(0.001)


@pytest.mark.parametrize("recipe", SETTINGS)
@pytest.mark.slow
def test_four_devices_match_one(cli, data, recipe):
    four = start_training(build_arguments(data, "four", 2, recipe=recipe), devices=4)
    assert cli("train", *build_arguments(data, "one", 2, recipe=recipe)).status == 0
    assert four.wait(300) == 0
    chex.assert_trees_all_close(read_weights("four"), read_weights("one"), atol=1e-5, rtol=0)
    assert cli("evaluate", "--model", "four", "--data", data, "--noise", "awgn:10").status == 0


@pytest.mark.slow
def test_two_processes_match_one(cli, data, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", address)
    cluster = f"--coordinator={address}", "--processes=2"
    hosts = [
        start_training(build_arguments(data, "two", 2, *cluster, f"--process-id={i}"))
        for i in range(2)
    ]
    assert cli("train", *build_arguments(data, "one", 2)).status == 0
    assert [host.wait(300) for host in hosts] == [0, 0]
    chex.assert_trees_all_close(read_weights("two"), read_weights("one"), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_run_killed_during_save_resumes_exactly(cli, data):
    arguments, directory = (
        build_arguments(data, "killed", 40, "--save-every=4"),
        Path("killed/checkpoints"),
    )
    process = start_training(arguments)
    wait_until(process, lambda: (directory / "4").exists() and any(directory.glob("*tmp*")))
    process.kill()
    process.wait(60)
    assert not (directory / "40").exists()
    assert "resuming" in cli("train", *arguments).err
    assert cli("train", *build_arguments(data, "alone", 40)).status == 0
    chex.assert_trees_all_equal(
        *(read_checkpoint(epath.Path(r)).state for r in ("killed", "alone"))
    )
    assert sorted(int(path.name) for path in directory.iterdir()) == [24, 28, 32, 36, 40]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_signal_saves_checkpoint(cli, data, signal_number):
    process = start_training(build_arguments(data, "run", 10**6, "--save-every=1000000"))
    wait_until(process, lambda: any(Path("run/tensorboard").glob("*")))
    time.sleep(0.5)
    process.send_signal(signal_number)
    assert process.wait(120) == 128 + signal_number
    assert read_checkpoint(epath.Path("run")).state["step"] > 0


def test_run_learns_extends_exports_and_fine_tunes(cli, data):
    assert cli("train", *build_arguments(data, "run", 40)).status == 0
    assert "steps was 40 and is now 300" in cli("train", *build_arguments(data, "run", 300)).err
    assert json.loads(Path("run/config.json").read_text())["recipe"]["patch"] == 16
    events = b"".join(path.read_bytes() for path in Path("run/tensorboard").iterdir())
    assert all(tag in events for tag in (b"train/loss", b"validation/noisy_denoised_clean"))
    assert cli("export", "run", "model.safetensors").status == 0
    assert cli("export", "run", "model.safetensors").is_rejection("--overwrite")
    tuning = "--init=model.safetensors", "--set=optimizer.learning_rate=1e-4"
    assert cli("train", *build_arguments(data, "tuned", 2, *tuning)).status == 0
    clean, noisy = load_photograph(), add_white_noise(load_photograph(), 20)
    early, late, tuned = (
        compute_psnr(pdjax.denoise(noisy, model), clean)
        for model in ("run/checkpoints/40", "model.safetensors", "tuned")
    )
    assert compute_psnr(noisy, clean) < early < min(late, tuned)


def test_errors_leave_checkpoints_unchanged(cli, data, monkeypatch):
    def read_checkpoint_files():
        return {p: p.read_bytes() for p in Path("run/checkpoints").rglob("*") if p.is_file()}

    def is_rejected(cause, *extra, source=data):
        before, result = (
            read_checkpoint_files(),
            cli("train", *build_arguments(source, "run", 40, *extra)),
        )
        return (
            result.status == 1
            and cause in result.err.splitlines()[-1]
            and read_checkpoint_files() == before
        )

    assert cli("train", *build_arguments(data, "run", 2)).status == 0
    Path("empty").mkdir()
    assert is_rejected("contains no images", source="empty")
    assert is_rejected("different architecture", "--set=net.backbone.width=9")
    assert is_rejected("the loss is", "--set=optimizer.learning_rate=1e30")
    assert is_rejected("has no field", "--set=bach=3")
    assert is_rejected("cannot be 0", "--set=batch=0")
    assert is_rejected("did not start from this init", "--init=texture")
    assert is_rejected("patch cannot be", "--set=patch=100000")
    assert is_rejected("width cannot be", "--set=net.backbone.width=1000000")
    with filelock.FileLock("run/.pdjax.lock"):
        assert is_rejected("another run")
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", 0)
        assert is_rejected("upgrade pdjax")
    shutil.copytree("run/checkpoints/2", "run/checkpoints/3")
    largest = max(Path("run/checkpoints/3").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:99])
    assert is_rejected("is corrupt")


def test_training_keeps_files_that_it_did_not_write(cli, data):
    assert cli("train", *build_arguments(data, "run", 2)).status == 0
    notes = (
        Path("run/checkpoints/1/notes.txt"),
        Path("run/checkpoints/2/notes.txt"),
        Path("other/config.json"),
    )
    for path in notes:
        path.parent.mkdir(exist_ok=True), path.write_text("{}")
    assert cli("train", *build_arguments(data, "run", 4, "--keep=1")).status == 0
    assert cli("train", *build_arguments(data, "other", 2)).is_rejection("config.json")
    assert [path.read_text() for path in notes] == ["{}"] * 3


@pytest.mark.slow
def test_sigterm_stops_distributed_start_up(data, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "{}:{}".format(*address))
    cluster = "--coordinator={}:{}".format(*address), "--processes=2", "--process-id=0"
    process = start_training(build_arguments(data, "unused", 2, *cluster))

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    wait_until(process, is_listening)
    time.sleep(1)
    process.terminate()
    assert process.wait(20) == -signal.SIGTERM


@pytest.mark.slow
def test_train_from_arrays_to_object_store_and_time_limit(monkeypatch):
    filesystem = fsspec.filesystem("memory")
    monkeypatch.setattr(
        type(filesystem),
        "_strip_protocol",
        classmethod(lambda _, path: "/" + str(path).removeprefix("gs://").strip("/")),
    )
    monkeypatch.setattr(epath.backend.fsspec_backend, "_get_filesystem", lambda _: filesystem)
    recipe = pdjax.get_recipe(
        "texture", [*SETTINGS["texture"], "generated_probability=0", "steps=2"]
    )
    pdjax.train(recipe, "gs://bucket/run", data=[load_photograph()])
    longer = dataclasses.replace(recipe, steps=10**6)
    model = pdjax.train(longer, "gs://bucket/run", data=[[load_photograph()]], keep=1, minutes=0)
    assert filesystem.ls("/bucket/run/checkpoints", detail=False) == ["/bucket/run/checkpoints/42"]
    assert filesystem.ls("/bucket/run/tensorboard")
    chex.assert_trees_all_equal(pdjax.load("gs://bucket/run").variables, model.variables)


@pytest.mark.slow
def test_init_alone_fine_tunes_that_network_on_pairs(cli):
    net = pdjax.get_recipe(
        "photo",
        [
            "net.backbone={kind: unet, widths: [4], blocks: [0]}",
            "net.estimator.pattern_width=0",
            "net.coarse_backbone={kind: dncnn, depth: 2, width: 2}",
        ],
    ).net
    pdjax.save(initial := build_random_model(net), "initial")
    write_image(Path("pairs/1_GT_SRGB_010.PNG"), quantize(load_photograph()))
    write_image(Path("pairs/1_NOISY_SRGB_010.PNG"), quantize(add_white_noise(load_photograph())))
    overrides = "patch=32", "batch=2", "noise={kind: awgn}", *COMMON[2:]
    result = cli(
        "train", "--init=initial", "--data=pairs", "--steps=2", *(f"--set={s}" for s in overrides)
    )
    assert (result.status, "pairs: 1 pair\n" in result.err) == (0, True)
    changes = jax.tree.map(
        lambda a, b: np.abs(a - b).max(), read_weights("runs/photo"), initial.variables
    )
    assert all(0 < max(jax.tree.leaves(part)) < 0.02 for part in changes["params"].values())
    before, after = (
        x["params"]["backbone"]["head"]["kernel"]
        for x in (initial.variables, read_weights("runs/photo"))
    )
    assert (before != after).any((1, 2, 3, 4)).tolist() == [True, False, False]  # By expert.


@pytest.mark.slow
def test_custom_components_example_runs(cli):
    subprocess.run(
        [sys.executable, TRAIN.parent / "examples/custom_components.py"], check=True, timeout=300
    )
    result = cli("export", "runs/custom", "model.safetensors")
    assert result.is_rejection("not registered") and "corrupt" not in result.err
    source = (TRAIN.parent / "examples/custom_components.py").read_text()
    Path("my_components.py").write_text(source.partition("rows, columns =")[0])
    image = write_image(Path("data/a.png"), quantize(load_photograph()))
    common = "--import=my_components", "--model=runs/custom"
    for arguments in (
        ("evaluate", "--data=data", "--noise=awgn:10"),
        ("denoise", image, "-o", "b.png"),
    ):
        subprocess.run(
            [sys.executable, "-m", "pdjax", *arguments, *common], check=True, timeout=300
        )


def test_objective_and_calibration_may_change_on_resuming(cli, data):
    assert cli("train", *build_arguments(data, "run", 2)).status == 0
    changes = "--set=calibration.halo=2", "--set=objective.texture=0.5"
    assert (
        "calibration.halo was None and is now 2"
        in cli("train", *build_arguments(data, "run", 3, *changes)).err
    )
    assert pdjax.load("run").calibration.halo == 2


def test_file_system_without_locks_is_usable(tmp_path, monkeypatch):
    def raise_unsupported(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", raise_unsupported)
    with (run := RunDirectory(tmp_path)).acquire_lock():
        assert run.checkpoint is None


def test_logged_learning_rate_needs_no_device():
    with jax.transfer_guard("disallow"):
        rate = pdjax.get_recipe("photo").optimizer.compute_learning_rate(300, 10**4, np)
    assert rate == pytest.approx(3e-3) and not isinstance(rate, jax.Array)
