"""The documented preparation of DIV2K, on archives of its layout. Needs the extra div2k."""

import zipfile

import numpy as np
import pytest

from pdjax.data.sources import open_sources
from tests.support import to_vips


def test_documented_preparation_gives_training_source(tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    import tensorflow_datasets as tfds

    def write_archive(url):
        stem = url.rpartition("/")[2].removesuffix(".zip")
        is_high_resolution = stem.endswith("HR")
        name = f"{stem}/0001.png" if is_high_resolution else f"{stem[:-3]}/X8/0001x8.png"
        pixels = np.full((32, 32, 3) if is_high_resolution else (4, 4, 3), 102, np.uint8)
        with zipfile.ZipFile(path := tmp_path / f"{stem}.zip", "w") as archive:
            archive.writestr(name, to_vips(pixels).pngsave_buffer())
        return path

    def extract_local_archives(manager, urls):
        return manager.extract({key: write_archive(url) for key, url in urls.items()})

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", extract_local_archives
    )
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    tfds.builder("div2k/bicubic_x8", file_format="array_record").download_and_prepare()
    ((source, _),) = open_sources(["tfds:div2k/bicubic_x8"], patch_size=16, generated_probability=0)
    crop = source.sample_crop(0, 0, np.random.default_rng(0), 32)
    np.testing.assert_allclose(crop, np.full((32, 32, 3), 0.4), atol=1e-6)
