"""Names a user's function for the workdir, which holds no code."""

import contextlib
import functools
import hashlib
import inspect
import numbers
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_DEEPEST = 6


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _source(function: Any) -> str:
    with contextlib.suppress(OSError, TypeError):
        return inspect.getsource(function)
    # Typed at a prompt, it has no file.
    code = getattr(function, "__code__", None)
    return repr((code.co_code, code.co_names, _described(code.co_consts, {}, 0))) if code else ""


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)


def _described(value: Any, home: dict[str, Any], depth: int) -> Any:
    """What tells `value` from another, without addresses. Libraries count by name alone."""
    if isinstance(value, numbers.Number | str | None):
        return value
    if depth > _DEEPEST or isinstance(value, types.ModuleType | type):
        return None
    inner = functools.partial(_described, home=home, depth=depth + 1)
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return {str(key): inner(item) for key, item in value.items()}
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if getattr(value := inspect.unwrap(value), "__globals__", None) is home:
        return _source(value), inner(_captured(value))
    return getattr(value, "__name__", None)


def _captured(function: Any) -> list[Any]:
    """The values that a function takes from outside its own text."""
    if not hasattr(function, "__code__"):
        return [getattr(function, "__dict__", None)]  # An object that can be called.
    known = function.__globals__
    used = [known[name] for name in sorted(_names(function.__code__)) if name in known]
    return [
        *(cell.cell_contents for cell in function.__closure__ or ()),
        *(value for value in used if not isinstance(value, types.ModuleType)),
        *(function.__defaults__ or ()),
        *(function.__kwdefaults__ or {}).values(),
    ]


def saved_name(function: Callable[..., Any]) -> str:
    """Its name, and digests of its source and of the values it uses: an edit makes another run."""
    bound: list[Any] = []
    if isinstance(function, functools.partial):
        bound, function = [function.args, function.keywords], function.func
    function = inspect.unwrap(function)
    named = function if hasattr(function, "__name__") else type(function)
    values = _described(bound + _captured(function), getattr(function, "__globals__", {}), 0)
    return f"{named.__name__} {_digest(_source(named))} {_digest(repr(values))}"
