"""Each JAX operation that a detector uses, in ONNX's standard operators."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

OPSET = 18

Value = str | np.ndarray
# (graph, inputs, their shapes and types, those of the results, the operation's options)
Rule = Callable[[Any, list[Value], Sequence[Any], Sequence[Any], Mapping[str, Any]], Any]


def _ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int64).reshape(-1)


def _cast(op: Any, x: Value, dtype: Any) -> Value:
    return op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _reshape(op: Any, x: Value, shape: Sequence[int]) -> Value:
    return op("Reshape", x, _ints(*shape)) if isinstance(x, str) else x.reshape(shape)


def _transpose(op: Any, x: Value, order: Sequence[int]) -> Value:
    return (
        op("Transpose", x, perm=list(map(int, order))) if isinstance(x, str) else x.transpose(order)
    )


def _along(axis: int, shape: Sequence[int]) -> np.ndarray:
    """The indices along one axis, shaped to broadcast."""
    return np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))


def _broadcast(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    sizes = dict(zip(options["broadcast_dimensions"], given[0].shape, strict=True))
    shape = [sizes.get(axis, 1) for axis in range(made[0].ndim)]
    reshaped = _reshape(op, x[0], shape)
    return (
        reshaped if tuple(shape) == made[0].shape else op("Expand", reshaped, _ints(*made[0].shape))
    )


def _select(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    choice, otherwise, chosen = x
    if made[0].dtype == bool:  # Runtimes lack Where for these.
        return op("Or", op("And", choice, chosen), op("And", op("Not", choice), otherwise))
    return op("Where", choice, chosen, otherwise)


def _atan2(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    (rise, run), zero = x, np.float32(0)
    angle = op("Atan", op("Div", rise, op("Where", op("Equal", run, zero), np.float32(1e-30), run)))
    half_turn = op("Where", op("Less", rise, zero), np.float32(-math.pi), np.float32(math.pi))
    return op("Where", op("Less", run, zero), op("Add", angle, half_turn), angle)


def _convolve(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    of_input, of_kernel, of_output = options["dimension_numbers"]
    pads = np.transpose(options["padding"]).ravel().tolist()
    operands = _transpose(op, x[0], of_input), _transpose(op, x[1], of_kernel)
    result = op("Conv", *operands, strides=options["window_strides"], pads=pads)
    return _transpose(op, result, np.argsort(of_output).tolist())


def _pool(operator: str) -> Rule:
    def rule(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
        window, strides, padding = (
            options[key][1:3] for key in ("window_dimensions", "window_strides", "padding")
        )
        layout = {"kernel_shape": window, "strides": strides}
        layout["pads"] = np.transpose(padding).ravel().tolist()
        image = _reshape(op, x[0], (-1, *given[0].shape[-3:]))
        planes = _transpose(op, image, (0, 3, 1, 2))
        if operator == "MaxPool":
            pooled = op(operator, planes, **layout)
        else:
            mean = op(operator, planes, count_include_pad=1, **layout)
            pooled = op("Mul", mean, np.float32(math.prod(window)))
        return _transpose(op, pooled, (0, 2, 3, 1))

    return rule


def _reduce(operator: str) -> Rule:
    def rule(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
        logical = made[0].dtype == bool
        values = _cast(op, x[0], np.int32) if logical else x[0]
        result = op(operator, values, _ints(*options["axes"]), keepdims=0, noop_with_empty_axes=1)
        return _cast(op, result, bool) if logical else result

    return rule


def _slice(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    rank = given[0].ndim
    bounds = options["start_indices"], options["limit_indices"], range(rank)
    return op(
        "Slice", x[0], *(_ints(*part) for part in (*bounds, options["strides"] or [1] * rank))
    )


def _gather(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    """Every gather, as one from the flattened operand. Indices are kept in bounds."""
    numbers, source, shape = options["dimension_numbers"], given[0].shape, made[0].shape
    strides = np.array([math.prod(source[axis + 1 :]) for axis in range(len(source))], np.int64)
    indexed = list(numbers.start_index_map)
    last = np.subtract(source, options["slice_sizes"])[indexed].astype(np.int64)
    starts = op("Min", op("Max", _cast(op, x[1], np.int64), np.array(0, np.int64)), last)
    flat = op("ReduceSum", op("Mul", starts, strides[indexed]), _ints(-1), keepdims=0)
    offsets = numbers.offset_dims
    flat = _reshape(op, flat, [1 if axis in offsets else size for axis, size in enumerate(shape)])
    batches = [axis for axis in range(len(shape)) if axis not in offsets]
    hidden = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    walked = dict(zip(offsets, (a for a in range(len(source)) if a not in hidden), strict=True))
    pairs = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    walked |= {batches[of_indices]: of_source for of_indices, of_source in pairs}
    for axis, of_source in walked.items():
        flat = op("Add", flat, _along(axis, shape).astype(np.int64) * strides[of_source])
    return op("Gather", _reshape(op, x[0], (-1,)), flat)


def _top_k(op: Any, x: Any, given: Any, made: Any, options: Any) -> list[Value]:
    values, indices = op.several("TopK", 2, x[0], _ints(options["k"]), axis=options["axis"])
    return [values, _cast(op, indices, made[1].dtype)]


def _argmax(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    return _cast(op, op("ArgMax", x[0], axis=options["axes"][0], keepdims=0), made[0].dtype)


def _iota(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    steps = _along(options["dimension"], made[0].shape).astype(made[0].dtype)
    return op("Expand", steps, _ints(*made[0].shape))


def _stack(op: Any, x: Any, given: Any, made: Any, options: Any) -> Value:
    axis = options["axis"]
    return op("Concat", *(op("Unsqueeze", part, _ints(axis)) for part in x), axis=axis)


def _unstack(op: Any, x: Any, given: Any, made: Any, options: Any) -> list[Value]:
    return [op("Gather", x[0], np.array(i), axis=options["axis"]) for i in range(len(made))]


def _named(*operators: str) -> Rule:
    """The first operator on the inputs, and each other on the result."""

    def rule(op: Any, x: Any, *_: Any) -> Value:
        for operator in operators:
            x = [op(operator, *x)]
        return x[0]

    return rule


_SAME_NAME = "abs add and cos div exp floor log max min mul neg not or sign sin sqrt sub"

RULES: dict[str, Rule] = {
    **{name: _named(name.capitalize()) for name in _SAME_NAME.split()},
    "eq": _named("Equal"),
    "ne": _named("Equal", "Not"),
    "lt": _named("Less"),
    "le": _named("LessOrEqual"),
    "gt": _named("Greater"),
    "ge": _named("GreaterOrEqual"),
    "logistic": _named("Sigmoid"),
    "rsqrt": _named("Sqrt", "Reciprocal"),
    "stop_gradient": _named(),
    "copy": _named(),
    "log2": lambda op, x, *_: op("Div", op("Log", x[0]), np.float32(math.log(2))),
    "square": lambda op, x, *_: op("Mul", x[0], x[0]),
    "integer_pow": lambda op, x, _, made, o: op("Pow", x[0], np.array(o["y"], made[0].dtype)),
    "rem": lambda op, x, *_: op("Mod", *x, fmod=1),
    "clamp": lambda op, x, *_: op("Min", op("Max", x[1], x[0]), x[2]),
    "atan2": _atan2,
    "select_n": _select,
    "convert_element_type": lambda op, x, _, made, o: _cast(op, x[0], made[0].dtype),
    "reshape": lambda op, x, _, made, o: _reshape(op, x[0], made[0].shape),
    "squeeze": lambda op, x, _, made, o: _reshape(op, x[0], made[0].shape),
    "transpose": lambda op, x, _, made, o: _transpose(op, x[0], o["permutation"]),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, x, _, made, o: op("Concat", *x, axis=o["dimension"]),
    "split": lambda op, x, _, made, o: op.several(
        "Split", len(made), x[0], _ints(*o["sizes"]), axis=o["axis"]
    ),
    "stack": _stack,
    "unstack": _unstack,
    "slice": _slice,
    "gather": _gather,
    "iota": _iota,
    "top_k": _top_k,
    "argmax": _argmax,
    "reduce_sum": _reduce("ReduceSum"),
    "reduce_max": _reduce("ReduceMax"),
    "reduce_min": _reduce("ReduceMin"),
    "reduce_or": _reduce("ReduceMax"),
    "reduce_and": _reduce("ReduceMin"),
    "reduce_window_max": _pool("MaxPool"),
    "reduce_window_sum": _pool("AveragePool"),
    "conv_general_dilated": _convolve,
}
