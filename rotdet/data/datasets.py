"""The papers' data sets for `tfds.data_source`, built from the user's own download.

Importing this module registers their names. They are then opened like this:

    config = tfds.download.DownloadConfig(manual_dir="path/to/download")
    tfds.data_source("dota/v1.0", download_and_prepare_kwargs={"download_config": config})
"""

from typing import Any, ClassVar

import tensorflow_datasets as tfds

from rotdet.data.records import require_images
from rotdet.labels.formats import dota
from rotdet.labels.reading import read_dataset
from rotdet.pipeline.builder import RotatedObjects


class PapersDataset(RotatedObjects):
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Unpack the official download, and give its folder as manual_dir."
    )
    FORMAT: ClassVar[str]

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, Any]:
        version = f"-{self.builder_config.name}" if self.builder_config else ""
        dataset = read_dataset(dl_manager.manual_dir, self.FORMAT + version)
        self.info.metadata["classes"] = list(dataset.classes)
        require_images(dataset.samples, dataset.path)
        # tfds keeps the name "all" for itself.
        return {
            "train" if name == "all" else name: self._shards(pictured)
            for name, samples in dataset.splits.items()
            if (pictured := [sample for sample in samples if sample.image])
        }


class Dota(PapersDataset):
    FORMAT = "dota"
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=name.removeprefix("dota-")) for name in dota.VERSIONS
    ]


class Hrsc2016(PapersDataset):
    FORMAT = "hrsc2016"


class UcasAod(PapersDataset):
    FORMAT = "ucas-aod"


class Icdar2015(PapersDataset):
    FORMAT = "icdar"


class MsraTd500(PapersDataset):
    FORMAT = "msra-td500"


class Ssdd(PapersDataset):
    FORMAT = "ssdd"
