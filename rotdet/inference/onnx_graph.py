"""Translates a traced JAX function into an ONNX graph of standard operators.

The converter jax2onnx would do this for us, but every release from 0.13.1 to 0.20 needs an Orbax
below 0.11.37, and training needs 0.12. Whatever this translator does not know, it refuses with
NotImplementedError.
"""

import ast
import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from rotdet.inference.onnx_file import needed_for
from rotdet.inference.onnx_rules import RULES, Operation, Value, cast, choose, ints, is_open

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}


def declared(name: str, dtype: Any, shape: Sequence[Any]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, [str(n) if is_open(n) else n for n in shape])


class Graph:
    """Collects nodes. A value is the name of a tensor, or an array if it is known already."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self._nodes: list[NodeProto] = []
        self._numbers: itertools.count = outer._numbers if outer else itertools.count()
        # A subgraph sees the constants and results around it, so nothing is stored or done twice.
        self._constants: collections.ChainMap[Any, Any] = collections.ChainMap()
        self._results: collections.ChainMap[Any, list[str]] = collections.ChainMap()
        self._symbols: dict[str, Value] = {}
        if outer:
            self._constants, self._results = (
                outer._constants.new_child(),
                outer._results.new_child(),
            )
            self._symbols = outer._symbols

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{next(self._numbers)}")
        return self._constants[key].name

    def several(self, operator: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        names = [*map(self._name, inputs)]
        key = operator, *names, repr(attributes) if operator not in ("If", "Loop") else object()
        if key not in self._results:
            outputs = self._results[key] = [f"v{next(self._numbers)}" for _ in range(count)]
            self._nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return self._results[key]

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def named(self, name: str, value: Value) -> str:
        self._nodes.append(helper.make_node("Identity", [self._name(value)], [name], name))
        return name

    def constant(self, name: str, value: Any) -> str:
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def finish(
        self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto], values: Sequence[Value]
    ) -> GraphProto:
        for output, value in zip(outputs, values, strict=True):
            self.named(output.name, value)
        # Traced functions leave unused results behind, and some runtimes would compute them.
        nodes, constants = needed_for(outputs, self._nodes, self._constants.maps[0].values())
        return helper.make_graph(nodes, "rotdet", inputs, outputs, constants)

    def measure(self, tensor: str, shape: Sequence[Any]) -> None:
        """Reads from an input the symbols that `shape` leaves open, such as h in 32*h."""
        for axis, length in enumerate(shape):
            if is_open(length):
                factor, _, symbol = str(length).rpartition("*")
                floats = cast(self, tensor, np.float32)  # TensorRT can only cast bytes.
                actual = self("Gather", self("Shape", floats), ints(axis))
                self._symbols[symbol] = self("Div", actual, ints(int(factor))) if factor else actual

    def lengths(self, lengths: Iterable[Any]) -> Value:
        """A vector of whole numbers, each known now or a formula in the measured symbols."""
        lengths = list(lengths)
        if not any(map(is_open, lengths)):
            return ints(*lengths)
        formulas = (ast.parse(str(n).replace("^", "**"), mode="eval").body for n in lengths)
        parts = [*map(self._computed, formulas)]
        return self("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _computed(self, formula: ast.expr) -> Value:
        match formula:
            case ast.Constant(value):
                return ints(value)
            case ast.Name(symbol):
                return self._symbols[symbol]
            case ast.UnaryOp(ast.USub(), operand):
                return self("Sub", ints(0), self._computed(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self(_ARITHMETIC[type(sign)], self._computed(left), self._computed(right))
            case ast.Call(ast.Name("min" | "max" | "mod" as function), operands):
                return self(function.capitalize(), *map(self._computed, operands))
            case ast.Call(ast.Name("floordiv"), operands):
                above, below = map(self._computed, operands)  # ONNX's Div rounds towards zero.
                return self("Div", self("Sub", above, self("Mod", above, below)), below)
        raise NotImplementedError(f"the length {ast.unparse(formula)}")

    def add(self, traced: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        """Adds the nodes of a traced function, and returns its results."""
        jaxpr = traced.jaxpr
        known: dict[Any, Value] = dict(
            zip(jaxpr.constvars, map(np.asarray, traced.consts), strict=True)
        )
        known |= zip(jaxpr.invars, arguments, strict=True)

        def read(atom: Any) -> Value:
            dtype = atom.aval.dtype
            return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            known |= zip(equation.outvars, results, strict=True)
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name, options = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.add(options[_CALLS[name]], inputs)
        if name == "while":
            return self._while(inputs, **options)
        if name == "platform_index":
            return [np.zeros((), np.int32)]  # Its `cond` is settled without it.
        if name == "cond":
            return self._cond(inputs, options["branches"], options.get("branches_platforms"))
        if name not in RULES:
            raise NotImplementedError(name)
        operation = Operation(equation, inputs)
        result = RULES[name](self, operation)
        operation.refuse_unread_options()
        return result if isinstance(result, list) else [result]

    def _declare(self, *kinds: tuple[Any, Sequence[Any]]) -> list[ValueInfoProto]:
        return [declared(f"v{next(self._numbers)}", *kind) for kind in kinds]

    def _cond(self, inputs: list[Value], branches: Any, platforms: Any) -> Sequence[Value]:
        index, *arguments = inputs
        if platforms:
            on_cpu = next(i for i, names in enumerate(platforms) if not names or "cpu" in names)
            return self.add(branches[on_cpu], arguments)
        if len(branches) != 2:
            raise NotImplementedError(f"a choice among {len(branches)} branches")

        def subgraph(branch: ClosedJaxpr) -> GraphProto:
            graph, kinds = Graph(self), [(aval.dtype, aval.shape) for aval in branch.out_avals]
            return graph.finish([], self._declare(*kinds), graph.add(branch, arguments))

        otherwise, then = map(subgraph, branches)
        chosen = self("Greater", index, np.zeros((), np.int32))
        return self.several("If", len(then.output), chosen, then_branch=then, else_branch=otherwise)

    def _while(
        self,
        inputs: list[Value],
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> list[str]:
        for_test, rest = inputs[:cond_nconsts], inputs[cond_nconsts:]
        for_body, start = rest[:body_nconsts], rest[body_nconsts:]

        # Under vmap each image has an answer of its own, and keeps its state once that is no.
        def answers(graph: Graph, state: Sequence[Value]) -> Value:
            return graph.add(cond_jaxpr, [*for_test, *state])[0]

        def any_left(graph: Graph, state: Sequence[Value]) -> Value:
            counted = cast(graph, answers(graph, state), np.int32)
            return cast(graph, graph("ReduceMax", counted, keepdims=0), bool)

        carried = [(aval.dtype, aval.shape) for aval in body_jaxpr.out_avals]
        body, given = Graph(self), self._declare((np.int64, ()), (bool, ()), *carried)
        before = [value.name for value in given[2:]]
        after, going = body.add(body_jaxpr, [*for_body, *before]), answers(body, before)
        mapped = cond_jaxpr.out_avals[0].ndim
        for index, (dtype, shape) in enumerate(carried if mapped else ()):
            spread = going
            if len(shape) > mapped:
                spread = body("Unsqueeze", going, ints(*range(mapped, len(shape))))
            after[index] = choose(body, spread, after[index], before[index], dtype)
        results = [any_left(body, after), *after]
        loop = body.finish(given, self._declare((bool, ()), *carried), results)
        return self.several("Loop", len(start), "", any_left(self, start), *start, body=loop)
