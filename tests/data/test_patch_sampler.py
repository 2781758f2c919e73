from pathlib import Path

import numpy as np
import pytest

from pdjax.data.augmentation import Augmentation
from pdjax.data.patch_sampler import Patches, PatchSampler
from pdjax.data.sources import open_sources
from pdjax.utils.prefetch import prefetch_map
from tests.support import (
    load_photograph,
    quantize,
    write_image,
)


class FloatSampler(PatchSampler):
    def sample_batch(self, start, count):
        clean, noisy, is_paired = super().sample_batch(start, count)
        return Patches(clean / 65535, None if noisy is None else noisy / 65535, is_paired)


def create_sampler(*specs, augment=None, channels=3):
    sources = open_sources([str(spec) for spec in specs], patch_size=16, generated_probability=0)
    return FloatSampler(
        sources, patch_size=16, channels=channels, augmentation=augment or Augmentation(), seed=0
    )


def create_constant_image(level, *bands, dtype=np.uint8):
    return quantize(np.full((32, 32, *bands), level), dtype)


def test_patch_depends_only_on_index(tmp_path):
    write_image(tmp_path / "a.png", quantize(load_photograph(90, 90)))
    first, second = (
        create_sampler(tmp_path, "generated", augment=Augmentation(*[0.3] * 5)) for _ in range(2)
    )
    patches = first.sample_batch(0, 12).clean
    np.testing.assert_array_equal(second.sample_batch(7, 5).clean, patches[7:])
    assert len({patch.tobytes() for patch in patches}) == 12


def test_sampler_is_thread_safe(tmp_path):
    write_image(tmp_path / "a.png", quantize(load_photograph(90, 90)))
    alone, shared = (create_sampler(tmp_path, augment=Augmentation(*[0.3] * 5)) for _ in range(2))
    parts = prefetch_map(
        lambda i: shared.sample_batch(10 * i, 10).clean, range(12), buffer_size=12, worker_count=6
    )
    np.testing.assert_array_equal(np.concatenate([*parts]), alone.sample_batch(0, 120).clean)


def test_batch_mixes_pairs_and_clean_images(tmp_path):
    (
        write_image(tmp_path / "pairs/a_mean.png", create_constant_image(0.2)),
        write_image(tmp_path / "pairs/a_real.png", create_constant_image(0.4)),
    )
    write_image(tmp_path / "light/a.png", create_constant_image(1, 3))
    clean, noisy, paired = create_sampler(
        tmp_path / "pairs", tmp_path / "light", channels=1
    ).sample_batch(0, 20)
    assert 0 < paired.sum() < 20
    np.testing.assert_allclose(clean.mean((1, 2, 3)), np.where(paired, 0.2, 1), atol=2e-5)
    np.testing.assert_allclose(noisy[paired], 0.4, atol=2e-5)


def test_sources_are_mixed_by_weight(tmp_path):
    (
        write_image(tmp_path / "dark/a.png", create_constant_image(0, 3)),
        write_image(tmp_path / "light/a.png", create_constant_image(1, 3)),
    )
    patches = create_sampler(tmp_path / "dark", f"{tmp_path}/light@3").sample_batch(0, 400)
    assert patches.clean.mean() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("channels", [1, 3])
def test_sampler_normalizes_gray_alpha_and_16_bit(tmp_path, channels):
    write_image(tmp_path / "gray.png", create_constant_image(0.4))
    write_image(
        tmp_path / "alpha.png",
        np.dstack([create_constant_image(0.4, 3), create_constant_image(0.9)]),
    )
    write_image(tmp_path / "deep.tif", create_constant_image(0.4, 3, dtype=np.uint16))
    patches = create_sampler(tmp_path, channels=channels).sample_batch(0, 30).clean
    np.testing.assert_allclose(patches, np.full((30, 16, 16, channels), 0.4), atol=2e-5)


def test_unusable_images_are_logged_and_skipped(tmp_path, capsys, caplog):
    whole = write_image(tmp_path / "good.png", quantize(load_photograph())).read_bytes()
    write_image(tmp_path / "small.png", create_constant_image(1, 3)[:8])
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "cut.png").write_bytes(whole[:-999])
    assert create_sampler(tmp_path).sample_batch(0, 30).clean.std((1, 2)).min() > 0
    log = caplog.text or capsys.readouterr().err
    assert [log.count(f"{name}: ") for name in ("small.png", "text.jpg", "cut.png")] == [1, 1, 1]


def test_many_small_images_do_not_hide_a_corrupt_one(tmp_path, capsys, caplog):
    write_image(tmp_path / "good.png", quantize(load_photograph()))
    for index in range(15):
        write_image(tmp_path / f"small{index}.png", create_constant_image(1, 3)[:8])
    (tmp_path / "text.jpg").write_text("not an image")
    create_sampler(tmp_path)
    log = caplog.text or capsys.readouterr().err
    counts = [log.count(text) for text in ("smaller than a patch", "not listed", "text.jpg: ")]
    assert counts == [10, 1, 1]


@pytest.mark.parametrize("names", [("a_real", "a_mean"), ("noisy/a", "clean/a")])
def test_pair_patches_are_aligned(tmp_path, names):
    clean = quantize(load_photograph()) // 2
    (
        write_image(tmp_path / f"{names[0]}.png", clean + 51),
        write_image(tmp_path / f"{names[1]}.png", clean),
    )
    patches = create_sampler(tmp_path, augment=Augmentation(*[0.5] * 5)).sample_batch(0, 10)
    assert patches.is_paired.all()
    np.testing.assert_allclose(patches.noisy - patches.clean, 0.2, atol=2e-5)


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_tfds_source_reads_without_tensorflow(tmp_path, monkeypatch, file_format):
    import tensorflow_datasets as tfds

    path = write_image(tmp_path / "a.png", create_constant_image(0.4, 3))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))

    class PdjaxSquares(tfds.core.GeneratorBasedBuilder):
        name = f"squares_{file_format}"
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = Path(tmp_path)

        def _info(self):
            features = tfds.features.FeaturesDict({"hr": tfds.features.Image()})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from ((index, {"hr": path}) for index in range(3))

    with pytest.raises(ValueError, match="never downloads"):
        create_sampler("tfds:div2k")
    PdjaxSquares().download_and_prepare(file_format=file_format)
    np.testing.assert_allclose(
        create_sampler(f"tfds:squares_{file_format}").sample_batch(0, 4).clean, 0.4, atol=2e-5
    )
    with pytest.raises(ValueError, match="cannot be opened"):
        create_sampler("tfds:no_such_set")
