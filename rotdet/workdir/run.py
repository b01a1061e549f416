"""The record of a run: all that was settled before its first step."""

import dataclasses
import importlib.metadata
import json
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from rotdet.data.records import Dataset, Sample, class_key
from rotdet.errors import InputError
from rotdet.images.identity import recognised
from rotdet.images.pixels import Levels
from rotdet.images.tiling import Sizing
from rotdet.settings.schema import SAVED, Settings, class_thresholds, flattened, nested
from rotdet.workdir import migration

if TYPE_CHECKING:
    from rotdet.detectors.network import Network

FORMAT_VERSION = 5
_LIBRARIES = ("rotdet", "jax", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


@dataclasses.dataclass(frozen=True)
class Run:
    settings: Settings
    given: dict[str, Any]  # What the command and its config file set, by full keys.
    classes: list[str]
    sizing: Sizing
    levels: Levels
    held_out: list[str]  # The names of the training images kept back for validation.
    trained_images: list[str]  # The identity of each image learned from, here or before --init.
    tuned_images: list[str]  # The identity of each image that chooses the score cut-off.
    first_format: int = FORMAT_VERSION  # That in which the run was started.

    @property
    def nms_iou(self) -> float:
        return self.settings.model.nms_iou

    @property
    def class_nms(self) -> dict[int, float]:
        """The NMS threshold of each class that has its own, by its number."""
        own = class_thresholds(self.settings.model.class_nms)
        by_key = {class_key(name): iou for name, iou in own.items()}
        return {i: by_key[k] for i, k in enumerate(map(class_key, self.classes)) if k in by_key}

    def network(self, dtype: str | None = None) -> "Network":
        """The module for prediction, in the precision that was asked for or suits this device."""
        from rotdet.settings.building import build_network  # These two import JAX.
        from rotdet.settings.hardware import Hardware

        dtype = dtype or self.given.get("model.dtype") or Hardware.present().dtype
        return build_network(self.settings, len(self.classes), dtype)

    def trained_on(self, dataset: Dataset) -> set[Sample]:
        """The samples of `dataset` that this model has learned from."""
        split = self.settings.data.train_split
        earlier = migration.trained_on(dataset, self.tuned_images, split, self.held_out)
        return recognised(dataset.samples, self.trained_images) | earlier

    def tuned_on(self, dataset: Dataset) -> set[Sample]:
        """The samples of `dataset` on which this model's score cut-off was chosen."""
        earlier = migration.tuned_on(dataset, self.tuned_images)
        return recognised(dataset.samples, self.tuned_images) | earlier

    def for_sharing(self) -> "Run":
        """Without its owner's paths and the names of images."""
        weights = self.settings.model.weights
        private = {"data.path": "", "data.cache": "", "train.init": ""}
        private["model.weights"] = weights if weights.startswith("hf:") else PurePath(weights).name
        given = {key: value for key, value in self.given.items() if key not in private}
        settings = self.settings.changed(private)
        # With no list of its training images, it needs those names to tell them from the others.
        held_out = [] if self.trained_images else self.held_out
        return dataclasses.replace(self, settings=settings, given=given, held_out=held_out)

    def as_json(self) -> str:
        versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        record = {"format_version": FORMAT_VERSION, "versions": versions, **vars(self)}
        record["settings"] = nested(self.settings.values())
        return json.dumps(record, indent=2, default=dataclasses.asdict) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, where: object) -> "Run":
        try:
            record = json.loads(text)
            if (version := record["format_version"]) <= FORMAT_VERSION:
                return cls._checked(migration.upgraded(record))
        except KeyError as error:
            reason = f"it lacks {error}"
        except InputError as error:
            reason = str(error).rstrip(".")
        except (ValueError, TypeError, AttributeError, RecursionError):
            reason = "it is not the record of a run"
        else:
            raise InputError(f"{where}: has the newer format {version}. Upgrade rotdet to open it.")
        raise InputError(f"{where}: is damaged or not rotdet's ({reason}). Restore it from a copy.")

    @classmethod
    def _checked(cls, record: dict[str, Any]) -> "Run":
        values = flattened(record["settings"])
        for key, option in SAVED.items():
            # 0 or nothing may stand for "off", and a function is saved as text.
            if values[key] is None or (values[key] and key != "loss.function"):
                option.checked(key, values[key])
        fields = {field.name: record[field.name] for field in dataclasses.fields(cls)}
        fields["classes"] = [str(name) for name in record["classes"]]
        fields["sizing"], fields["levels"] = Sizing(**record["sizing"]), Levels(**record["levels"])
        fields["settings"] = Settings.of(values)
        return cls(**fields)
