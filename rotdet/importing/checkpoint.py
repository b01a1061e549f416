"""Reads what `torch.save` wrote, in either container, without PyTorch.

A pickle names the functions that rebuild it. None is looked up: tensors and ordered dictionaries
are rebuilt here, and every other name gives a placeholder that does nothing.
"""

import collections
import dataclasses
import io
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from rotdet.errors import InputError

_MAGIC = 0x1950A86A20F9469CFC6C  # The first pickle of the older container.
_MOST_GIGABYTES = 4  # RTMDet-R x, with its optimiser and its moving average, takes about 1.5.
_KINDS: dict[str, Any] = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
_STORAGES = {kind: np.dtype(dtype) for kind, dtype in _KINDS.items()}


@dataclasses.dataclass
class _Storage:
    kind: str
    content: bytes = b""


@dataclasses.dataclass
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self) -> np.ndarray:
        """A pickle can set every field, so none is trusted."""
        dtype, content = _STORAGES[self.storage.kind], self.storage.content
        if 0 in self.shape:
            return np.zeros(0, dtype)
        # Checked with Python's integers, as NumPy's can overflow.
        start, *strides = (dtype.itemsize * int(count) for count in (self.offset, *self.strides))
        last = start + sum((n - 1) * stride for n, stride in zip(self.shape, strides, strict=True))
        if min([start, *strides]) < 0 or last + dtype.itemsize > len(content):
            raise ValueError
        return np.ndarray(self.shape, dtype, content, start, strides)


def _placeholder() -> type:
    """A new class each time, as a pickle can set attributes on what it is given."""

    def nothing(*_: Any, **__: Any) -> None:
        pass

    methods = "__init__", "__call__", "__setstate__", "__setitem__", "append", "extend", "add"
    return type("Unread", (), dict.fromkeys(methods, nothing))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return name if module == "torch" and name in _STORAGES else _placeholder()

    def persistent_load(self, pid: Any) -> _Storage:
        _, kind, key, *_ = pid
        return self.storages.setdefault(key, _Storage(kind))


def _require_small(size: int) -> None:
    if size > _MOST_GIGABYTES << 30:
        raise InputError(f"would unpack to over {_MOST_GIGABYTES} GiB, which no such model does.")


def _read_zip(file: BinaryIO) -> Any:
    with zipfile.ZipFile(file) as archive:
        _require_small(sum(member.file_size for member in archive.infolist()))
        folder = archive.namelist()[0].partition("/")[0]
        reader = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")))
        saved = reader.load()
        for key, storage in reader.storages.items():
            storage.content = archive.read(f"{folder}/data/{key}")
    return saved


def _read_older(file: BinaryIO) -> Any:
    """Three pickles of headers, the object, the keys of its storages, and then each of those."""
    if _Unpickler(file).load() != _MAGIC:
        raise ValueError
    _Unpickler(file).load(), _Unpickler(file).load()
    saved = (reader := _Unpickler(file)).load()
    for key in _Unpickler(file).load():
        storage = reader.storages[key]
        length = int.from_bytes(file.read(8), "little") * _STORAGES[storage.kind].itemsize
        storage.content = file.read(length)
        if len(storage.content) < length:
            raise EOFError
    return saved


def read_checkpoint(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The model's tensors by name, and the `meta` that was saved beside them."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    with path.open("rb") as file:
        read: Callable[[BinaryIO], Any] = _read_zip if file.read(2) == b"PK" else _read_older
        file.seek(0)
        try:
            saved = read(file)
            state, meta = saved.get("state_dict", saved), dict(saved.get("meta") or {})
            tensors = {
                name.removeprefix("module."): value.view()
                for name, value in state.items()
                if isinstance(value, _Tensor)
            }
            # Views may repeat a few bytes without end.
            _require_small(sum(4 * tensor.size for tensor in tensors.values()))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception:  # Unpickling bad bytes can raise nearly anything.
            raise InputError(
                f"{path}: is not a PyTorch checkpoint, or is incomplete. Download or copy it again."
            ) from None
    if not tensors:
        raise InputError(f"{path}: has no state_dict. Give a checkpoint that mmrotate saved.")
    return tensors, meta
