"""Writes a model as one file, for other machines and other runtimes."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rotdet.console import printable
from rotdet.errors import InputError, unknown
from rotdet.inference import views
from rotdet.inference.detector import (
    UNTUNED_MIN_SCORE,
    Detector,
    complete_from,
    is_onnx,
    require_packages,
)
from rotdet.outputs import Outputs
from rotdet.tables import html_table
from rotdet.workdir import Run, open_model
from rotdet.workdir.folder import Weights, model_bytes

# Each format, with the packages of the `export` extra that it needs.
FORMATS = {"onnx": ("onnx", "onnxruntime"), "stablehlo": ("flatbuffers",), "safetensors": ()}
_SMALLEST_SIDE, _LARGEST_SIDE = 32, 8192
_MOST_PIXELS = _LARGEST_SIDE**2  # In a whole batch.


@dataclasses.dataclass(frozen=True, repr=False)
class Exported:
    """A file that has been written and checked. It stands for its path, and prints as a table."""

    path: Path
    format: str
    about: dict[str, Any]  # The description that the file carries, for the program that feeds it.
    check: str  # How the file compared with the model.

    def __fspath__(self) -> str:
        return str(self.path)

    def _rows(self) -> dict[str, str]:
        about = self.about
        rows = {"File": f"{self.path} ({self.format})", "Classes": ", ".join(about["classes"])}
        if "height" in about:
            count = "one RGB image"
            if about["batch"]:
                count = f"RGB images in batches of {about['batch']}".replace("any", "any length")
            rows["Input"] = f"{count}, {about['height']} pixels high and {about['width']} wide"
            kept = f"detections after NMS that score at least {about['min_score']:.3g}"
            rows["Output"] = kept if about["nms"] else "every anchor's box and scores, without NMS"
        return rows | {"Check": self.check}

    def __repr__(self) -> str:
        return "\n".join(f"{name:9}{printable(text)}" for name, text in self._rows().items())

    def _repr_html_(self) -> str:
        return html_table(self._rows().items())


def _choose_format(asked: str | None, out: Path) -> str:
    named = out.suffix.lower().removeprefix(".")
    if asked is None and named not in FORMATS:
        raise InputError(f"{out}: end its name in .{', .'.join(FORMATS)}, or give --format.")
    if (kind := (asked or named).lower()) not in FORMATS:
        raise unknown("export format", kind, FORMATS)
    if named in FORMATS and named != kind:
        raise InputError(f"{out}: is not a name for the format {kind}. End it in .{kind}.")
    return kind


def _is_count(value: Any, low: int, high: int) -> bool:
    return isinstance(value, int | np.integer) and value is not True and low <= int(value) <= high


def _choose_size(side: Any, batch: Any) -> tuple[int, int]:
    sides = list(side) if isinstance(side, list | tuple) else [side]
    if len(sides) not in (1, 2) or not all(
        _is_count(length, _SMALLEST_SIDE, _LARGEST_SIDE) for length in sides
    ):
        raise InputError(
            f"--side is {' '.join(map(str, sides))}; give one whole number, or a height and a "
            f"width, from {_SMALLEST_SIDE} to {_LARGEST_SIDE}."
        )
    height, width = int(sides[0]), int(sides[-1])
    if batch not in (None, "any") and not _is_count(
        batch, 1, most := _MOST_PIXELS // height // width
    ):
        raise InputError(f"--batch is {batch}; give a number from 1 to {most}, or `any`.")
    return height, width


def _open(model: str | os.PathLike[str] | Detector) -> tuple[Run, Weights]:
    if isinstance(model, Detector) and model.variables:
        variables = {name: np.asarray(value) for name, value in model.variables.items()}
        return model.run, Weights(variables, 0, model.min_score)
    if isinstance(model, Detector) or is_onnx(model):
        raise InputError(
            "An ONNX file cannot be exported again. Give the run's workdir as --model."
        )
    return open_model(model)


def _convert(kind: str, *fields: Any) -> tuple[bytes, dict[str, Any], str]:
    """The file's content, its description, and the result of its check."""
    import jax

    from rotdet.inference import export_check, export_forms

    form = export_forms.Form(*fields)
    try:
        content = (export_forms.as_onnx if kind == "onnx" else export_forms.as_stablehlo)(form)
    except NotImplementedError as error:
        raise InputError(
            f"This model cannot be written as {kind} with "
            f"JAX {jax.__version__}: it uses {error}. Try another --format."
        ) from None
    except (jax.errors.InconclusiveDimensionOperation, TypeError) as error:
        if form.batch != "any":
            raise
        raise InputError("This network needs to know its batch. Give --batch a number.") from error
    found = export_check.check(form, kind, content)
    if not found.compared:
        raise InputError("This model detects nothing at any score, so its weights are damaged.")
    said = f"{found.matched} of {found.compared} detections in a generated scene match Detector's"
    if not found.holds:
        raise InputError(f"Nothing was written: as {kind}, only {said}. Try another --format.")
    return content, form.about(), f"{said}, within {found.largest_gap:.1g} pixels"


def export(
    model: str | os.PathLike[str] | Detector,
    out: str | os.PathLike[str],
    format: str | None = None,
    *,
    side: int | Sequence[int] | None = None,
    batch: int | Literal["any"] | None = None,
    nms: bool = True,
    min_score: float | None = None,
) -> Exported:
    """Writes a model as one file, after checking that file against the model.

    Args:
        model: A workdir, a .safetensors file, "hf:OWNER/NAME" or a `Detector`.
        out: The file to write.
        format: "onnx", "stablehlo" or "safetensors"; by default, the suffix of `out`.
        side: The input's side, or its (height, width). By default a fitted image's, or a tile's.
        batch: The number of images in the input, or "any". By default there is no batch axis.
        nms: If False, the file is the plain network, and its batch is 1 by default.
        min_score: By default, the cut-off chosen on validation data.
    """
    path = Path(out).expanduser()
    kind = _choose_format(format, path)
    require_packages(FORMATS[kind], f"Export to {kind}")
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"--min-score is {min_score}; it must be from 0 to 1.")
    if kind == "safetensors" and (side, batch, nms) != (None, None, True):
        raise InputError("A safetensors file takes any input. Leave out --side, --batch, --no-nms.")
    run, weights = _open(model)
    if run.class_nms and nms and kind != "safetensors":
        raise InputError(
            "The model has model.class_nms, and a file's own NMS has one threshold. Export it with "
            "--no-nms: rotdet applies each class's threshold when it runs that file."
        )
    own_cut_off = weights.min_score
    if min_score is not None:
        weights = dataclasses.replace(weights, min_score=float(min_score))
    size = _choose_size(views.usual_side(run.sizing) if side is None else side, batch)
    outputs = Outputs(path.parent, "export", [path.name])
    if kind == "safetensors":
        with outputs.writing(path.name) as draft:
            draft.write_bytes(model_bytes(run, weights))
            read_run, read_weights = open_model(draft)
        check = f"it opens alone, and holds {len(read_weights.variables)} arrays"
        return Exported(path, kind, {"classes": read_run.classes}, check)
    if batch is None and not nms:
        batch = 1
    elif isinstance(batch, np.integer):
        batch = int(batch)
    cut_off = UNTUNED_MIN_SCORE if weights.min_score is None else weights.min_score
    scores = cut_off, complete_from(cut_off, own_cut_off)
    content, about, check = _convert(kind, run, weights.variables, size, batch, nms, *scores)
    outputs.write(path.name, content)
    return Exported(path, kind, about, check)
