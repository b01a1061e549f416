"""Each JAX operation that a detector uses, in ONNX's standard operators.

A rule takes the `Graph`, called `op`, and an `Operation`. An option that the rule does not read is
refused, so a parameter is never silently dropped.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode
from onnx import helper

OPSET = 18

# Hints to XLA, and what the result's shape and type say too.
_NEEDLESS_OPTIONS = {
    *("precision", "sharding", "out_sharding", "indices_are_sorted", "unique_indices", "is_stable"),
    *("shape", "new_sizes", "dtype", "new_dtype", "index_dtype", "weak_type"),
}

Value = str | np.ndarray


class Operation:
    """One step of a traced function. Indexing it reads an option."""

    def __init__(self, equation: Any, inputs: list[Value]) -> None:
        self.name, self.inputs = equation.primitive.name, inputs
        self.given = [atom.aval for atom in equation.invars]
        self.results = [atom.aval for atom in equation.outvars]
        self.shape, self.dtype = self.results[0].shape, self.results[0].dtype
        self._options, self._read = equation.params, set(_NEEDLESS_OPTIONS)

    @property
    def x(self) -> Value:
        """The first input."""
        return self.inputs[0]

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return self._options[key]

    def require(self, holds: Any, what: str) -> None:
        if not holds:
            raise NotImplementedError(f"{self.name} with {what}")

    def require_ones(self, *keys: str) -> None:
        for key in keys:
            self.require(np.all(np.equal(self[key], 1)), f"{key}={self[key]}")

    def require_same_type(self) -> None:
        wanted = self["preferred_element_type"]
        self.require(self.dtype == self.given[0].dtype, f"preferred_element_type={wanted}")

    def refuse_unread_options(self) -> None:
        for key, value in self._options.items():
            self.require(key in self._read or value is None, f"{key}={value}")


Rule = Callable[[Any, Operation], Any]


def is_open(length: Any) -> bool:
    """Whether a length is known only when the graph runs."""
    return not isinstance(length, int | np.integer)


def ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int64).reshape(-1)


def cast(op: Any, x: Value, dtype: Any) -> Value:
    if not isinstance(x, str):
        return x.astype(dtype)
    return op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def choose(op: Any, choice: Value, chosen: Value, otherwise: Value, dtype: Any) -> Value:
    if dtype == np.dtype(bool):  # Runtimes lack Where for these.
        return op("Or", op("And", choice, chosen), op("And", op("Not", choice), otherwise))
    return op("Where", choice, chosen, otherwise)


def _reshape(op: Any, x: Value, shape: Sequence[Any]) -> Value:
    if sum(map(is_open, shape)) == 1:
        shape = [-1 if is_open(length) else length for length in shape]
    return op("Reshape", x, op.lengths(shape)) if isinstance(x, str) else x.reshape(shape)


def _transpose(op: Any, x: Value, order: Sequence[int]) -> Value:
    order = list(map(int, order))
    return op("Transpose", x, perm=order) if isinstance(x, str) else x.transpose(order)


def _unsqueeze(op: Any, x: Value, axes: Sequence[int]) -> Value:
    if not isinstance(x, str):
        return np.expand_dims(x, tuple(axes))
    return op("Unsqueeze", x, ints(*axes)) if axes else x


def _along(op: Any, axis: int, shape: Sequence[Any]) -> Value:
    """The indices along one axis, shaped to broadcast."""
    if is_open(shape[axis]):
        count = _reshape(op, op.lengths([shape[axis]]), ())
        indices = op("Range", np.array(0, np.int64), count, np.array(1, np.int64))
    else:
        indices = np.arange(shape[axis], dtype=np.int64)
    return _unsqueeze(op, indices, range(1, len(shape) - axis))


def _broadcast(op: Any, step: Operation) -> Value:
    lengths = dict(zip(step["broadcast_dimensions"], step.given[0].shape, strict=True))
    axes = range(len(step.shape))
    x = _unsqueeze(op, step.x, [axis for axis in axes if axis not in lengths])
    repeats = [1 if lengths.get(axis, 1) == n else n for axis, n in enumerate(step.shape)]
    return x if all(n == 1 for n in repeats) else op("Expand", x, op.lengths(repeats))


def _select(op: Any, step: Operation) -> Value:
    step.require(step.given[0].dtype == bool, "a number as its choice")
    choice, otherwise, chosen = step.inputs
    return choose(op, choice, chosen, otherwise, step.dtype)


def _atan2(op: Any, step: Operation) -> Value:
    (rise, run), zero = step.inputs, np.float32(0)
    angle = op("Atan", op("Div", rise, op("Where", op("Equal", run, zero), np.float32(1e-30), run)))
    half_turn = op("Where", op("Less", rise, zero), np.float32(-math.pi), np.float32(math.pi))
    return op("Where", op("Less", run, zero), op("Add", angle, half_turn), angle)


def _pads(step: Operation, padding: Sequence[Sequence[Any]]) -> list[int]:
    """What comes before each axis, then what comes after each."""
    pads = [pair[side] for side in (0, 1) for pair in padding]
    step.require(all(not is_open(pad) and pad >= 0 for pad in pads), f"padding={padding}")
    return list(map(int, pads))


def _convolve(op: Any, step: Operation) -> Value:
    step.require_ones("lhs_dilation", "batch_group_count")
    step.require_same_type()
    of_input, of_kernel, of_output = step["dimension_numbers"]
    result = op(
        "Conv",
        _transpose(op, step.x, of_input),
        _transpose(op, step.inputs[1], of_kernel),
        kernel_shape=[step.given[1].shape[axis] for axis in of_kernel[2:]],
        strides=step["window_strides"],
        pads=_pads(step, step["padding"]),
        dilations=step["rhs_dilation"],
        group=step["feature_group_count"],
    )
    return _transpose(op, result, np.argsort(of_output).tolist())


def _pool(operator: str, op: Any, step: Operation) -> Value:
    step.require_ones("base_dilation", "window_dilation")
    window, strides, padding = (step[k] for k in ("window_dimensions", "window_strides", "padding"))
    spatial = len(window) == 4 and all(
        (window[axis], strides[axis], *padding[axis]) == (1, 1, 0, 0) for axis in (0, 3)
    )
    step.require(spatial, "a window on other axes than an image's rows and columns")
    layout = {"kernel_shape": window[1:3], "strides": strides[1:3]}
    layout["pads"] = _pads(step, padding[1:3])
    planes = _transpose(op, step.x, (0, 3, 1, 2))
    if operator == "MaxPool":
        pooled = op(operator, planes, **layout)
    else:
        mean = op(operator, planes, count_include_pad=1, **layout)
        pooled = op("Mul", mean, np.float32(math.prod(window)))
    return _transpose(op, pooled, (0, 2, 3, 1))


def _dense(op: Any, step: Operation) -> Value:
    numbers, matrix = step["dimension_numbers"], step.given[1].ndim == 2
    last_by_first = ((step.given[0].ndim - 1,), (0,)), ((), ())
    step.require(matrix and numbers == last_by_first, f"dimension_numbers={numbers}")
    step.require_same_type()
    return op("MatMul", *step.inputs)


def _reduce(operator: str, op: Any, step: Operation) -> Value:
    logical = step.name in ("reduce_or", "reduce_and")
    step.require(logical == (step.dtype == bool), f"values of {step.dtype}")
    if not step["axes"]:
        return step.x
    values = cast(op, step.x, np.int32) if logical else step.x
    result = op(operator, values, ints(*step["axes"]), keepdims=0)
    return cast(op, result, bool) if logical else result


def _slice(op: Any, step: Operation) -> Value:
    axes = range(len(step.shape))
    bounds = step["start_indices"], step["limit_indices"], axes, step["strides"] or [1] * len(axes)
    return op("Slice", step.x, *map(op.lengths, bounds))


def _pad(op: Any, step: Operation) -> Value:
    padding = step["padding_config"]
    step.require(not any(between for _, _, between in padding), "padding between values")
    return op("Pad", step.x, ints(*_pads(step, padding)), step.inputs[1])


def _gather(op: Any, step: Operation) -> Value:
    numbers, source, window = step["dimension_numbers"], step.given[0].shape, step["slice_sizes"]
    indexed, asked = list(numbers.start_index_map), cast(op, step.inputs[1], np.int64)
    last = op.lengths(source[axis] - window[axis] for axis in indexed)
    starts = op("Min", op("Max", asked, np.array(0, np.int64)), last)
    if step.given[1].ndim == 1:
        result = _one_window(op, step, starts)
    else:
        result = _many_windows(op, step, starts)
    fill = step["fill_value"]
    if step["mode"] != GatherScatterMode.FILL_OR_DROP or not indexed:
        return result
    moved = op("ReduceMax", op("Abs", op("Sub", asked, starts)), ints(-1), keepdims=0)
    inside = _unsqueeze(op, op("Equal", moved, np.array(0, np.int64)), numbers.offset_dims)
    return choose(op, inside, result, np.array(fill, step.dtype), step.dtype)


def _one_window(op: Any, step: Operation, starts: Value) -> Value:
    numbers, window, x = step["dimension_numbers"], step["slice_sizes"], step.x
    if indexed := numbers.start_index_map:
        ends = op("Add", starts, op.lengths(window[axis] for axis in indexed))
        x = op("Slice", x, starts, ends, ints(*indexed))
    if cut := [a for a, n in enumerate(step.given[0].shape) if a not in indexed and window[a] != n]:
        x = op("Slice", x, ints(*[0] * len(cut)), op.lengths(window[a] for a in cut), ints(*cut))
    dropped = numbers.collapsed_slice_dims
    return op("Squeeze", x, ints(*dropped)) if dropped else x


def _many_windows(op: Any, step: Operation, starts: Value) -> Value:
    """As one gather of rows. The operand's last axes make a row, if they are taken whole."""
    numbers, source, shape = step["dimension_numbers"], step.given[0].shape, step.shape
    hidden = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    offsets = numbers.offset_dims
    # The axis of the operand along which each axis of the result moves.
    walked = dict(zip(offsets, (a for a in range(len(source)) if a not in hidden), strict=True))
    row: tuple[Any, ...] = ()
    while shape and walked.get(len(shape) - 1) == len(source) - 1 and shape[-1] == source[-1]:
        del walked[len(shape) - 1]
        row, source, shape = (shape[-1], *row), source[:-1], shape[:-1]
    batches = [axis for axis in range(len(shape)) if axis not in offsets]
    pairs = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    walked |= {batches[of_indices]: of_source for of_indices, of_source in pairs}

    def strides(*axes: int) -> Value:
        return op.lengths(math.prod(source[axis + 1 :]) for axis in axes)

    flat = op("Mul", starts, strides(*numbers.start_index_map))
    flat = op("ReduceSum", flat, ints(-1), keepdims=0)
    flat = _unsqueeze(op, flat, [axis for axis in offsets if axis < len(shape)])
    for axis, of_source in walked.items():
        if shape[axis] != 1:
            flat = op("Add", flat, op("Mul", _along(op, axis, shape), strides(of_source)))
    rows = _reshape(op, step.x, (math.prod(source), *row))
    return op("Gather", rows, flat, axis=0)


def _top_k(op: Any, step: Operation) -> list[Value]:
    values, indices = op.several("TopK", 2, step.x, op.lengths([step["k"]]), axis=step["axis"])
    return [values, cast(op, indices, step.results[1].dtype)]


def _position(operator: str, op: Any, step: Operation) -> Value:
    return cast(op, op(operator, step.x, axis=step["axes"][0], keepdims=0), step.dtype)


def _iota(op: Any, step: Operation) -> Value:
    steps = cast(op, _along(op, step["dimension"], step.shape), step.dtype)
    return op("Expand", steps, op.lengths(step.shape)) if len(step.shape) > 1 else steps


def _power(op: Any, step: Operation) -> Value:
    """By products, which TensorRT also has for whole numbers."""
    step.require(step["y"] > 0, f"y={step['y']}")
    return functools.reduce(lambda a, b: op("Mul", a, b), [step.x] * step["y"])


def _stack(op: Any, step: Operation) -> Value:
    axis = step["axis"]
    return op("Concat", *(_unsqueeze(op, part, [axis]) for part in step.inputs), axis=axis)


def _unstack(op: Any, step: Operation) -> list[Value]:
    positions = np.arange(len(step.results), dtype=np.int64)
    return [op("Gather", step.x, position, axis=step["axis"]) for position in positions]


def _named(*operators: str, logical: bool | None = None) -> Rule:
    """The first operator on the inputs, and each other on the result."""

    def rule(op: Any, step: Operation) -> Value:
        dtype, values = step.given[0].dtype, step.inputs
        step.require(logical in (None, dtype == np.dtype(bool)), f"values of {dtype}")
        for operator in operators:
            values = [op(operator, *values)]
        return values[0]

    return rule


def _equal(op: Any, step: Operation) -> Value:
    if step.given[0].dtype == bool:  # TensorRT compares only numbers.
        return op("Not", op("Xor", *step.inputs))
    return op("Equal", *step.inputs)


_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_ONE = np.float32(1)

RULES: dict[str, Rule] = {
    **{name: _named(name.capitalize(), logical=False) for name in _SAME_NAME.split()},
    **{name: _named(name.capitalize(), logical=True) for name in ("and", "or", "xor", "not")},
    "eq": _equal,
    "ne": lambda op, step: op("Not", _equal(op, step)),
    "lt": _named("Less"),
    "le": _named("LessOrEqual"),
    "gt": _named("Greater"),
    "ge": _named("GreaterOrEqual"),
    "logistic": _named("Sigmoid"),
    "rsqrt": _named("Sqrt", "Reciprocal"),
    "stop_gradient": _named(),
    "copy": _named(),
    "erfc": lambda op, step: op("Sub", _ONE, op("Erf", step.x)),
    "log2": lambda op, step: op("Div", op("Log", step.x), np.float32(math.log(2))),
    "square": lambda op, step: op("Mul", step.x, step.x),
    "integer_pow": _power,
    "rem": lambda op, step: op("Mod", *step.inputs, fmod=1),
    "clamp": lambda op, step: op("Min", op("Max", *step.inputs[:2]), step.inputs[2]),
    "atan2": _atan2,
    "select_n": _select,
    "convert_element_type": lambda op, step: (
        step.x if step.given[0].dtype == step.dtype else cast(op, step.x, step.dtype)
    ),
    "dim_as_value": lambda op, step: cast(
        op, _reshape(op, op.lengths([step["dim"]]), ()), step.dtype
    ),
    "reshape": lambda op, step: _reshape(op, step.x, step.shape),
    "squeeze": lambda op, step: op("Squeeze", step.x, ints(*step["dimensions"])),
    "transpose": lambda op, step: _transpose(op, step.x, step["permutation"]),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, step: op("Concat", *step.inputs, axis=step["dimension"]),
    "split": lambda op, step: op.several(
        "Split", len(step.results), step.x, op.lengths(step["sizes"]), axis=step["axis"]
    ),
    "stack": _stack,
    "unstack": _unstack,
    "slice": _slice,
    "pad": _pad,
    "gather": _gather,
    "iota": _iota,
    "top_k": _top_k,
    "argmax": functools.partial(_position, "ArgMax"),
    "argmin": functools.partial(_position, "ArgMin"),
    "reduce_sum": functools.partial(_reduce, "ReduceSum"),
    "reduce_max": functools.partial(_reduce, "ReduceMax"),
    "reduce_min": functools.partial(_reduce, "ReduceMin"),
    "reduce_or": functools.partial(_reduce, "ReduceMax"),
    "reduce_and": functools.partial(_reduce, "ReduceMin"),
    "reduce_window_max": functools.partial(_pool, "MaxPool"),
    "reduce_window_sum": functools.partial(_pool, "AveragePool"),
    "conv_general_dilated": _convolve,
    "dot_general": _dense,
}
