"""Translates a traced JAX function into an ONNX graph of standard operators."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from rotdet.inference.onnx_rules import RULES, Value

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def declared(name: str, dtype: Any, shape: Sequence[int | str]) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, list(shape))


class Graph:
    """Collects nodes. A value is the name of a tensor, or an array if it is known already."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self._nodes: list[NodeProto] = []
        self._numbers: itertools.count = outer._numbers if outer else itertools.count()
        # A subgraph sees the constants around it, so weights are stored once.
        self._constants: collections.ChainMap[tuple[Any, ...], Any] = (
            outer._constants.new_child() if outer else collections.ChainMap()
        )

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{next(self._numbers)}")
        return self._constants[key].name

    def several(self, operator: str, count: int, *inputs: Value, **attributes: Any) -> list[str]:
        outputs = [f"v{next(self._numbers)}" for _ in range(count)]
        self._nodes.append(
            helper.make_node(operator, [*map(self._name, inputs)], outputs, **attributes)
        )
        return outputs

    def __call__(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def finish(
        self, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto], values: Sequence[Value]
    ) -> GraphProto:
        for output, value in zip(outputs, values, strict=True):
            self._nodes.append(helper.make_node("Identity", [self._name(value)], [output.name]))
        return helper.make_graph(
            self._nodes, "rotdet", inputs, outputs, list(self._constants.maps[0].values())
        )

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
            return [
                np.zeros((), np.int32)
            ]  # Only `cond` reads it, and that takes the CPU's branch.
        if name == "cond":
            return self._cond(inputs, options["branches"], options.get("branches_platforms"))
        if name not in RULES:
            raise NotImplementedError(name)
        given, made = (
            [atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars)
        )
        result = RULES[name](self, inputs, given, made, options)
        return result if isinstance(result, list) else [result]

    def _declare(self, *kinds: tuple[Any, Sequence[int]]) -> list[ValueInfoProto]:
        return [declared(f"v{next(self._numbers)}", *kind) for kind in kinds]

    def _cond(self, inputs: list[Value], branches: Any, platforms: Any) -> Sequence[Value]:
        index, *arguments = inputs
        if platforms:
            on_cpu = next(i for i, names in enumerate(platforms) if not names or "cpu" in names)
            return self.add(branches[on_cpu], arguments)

        def subgraph(branch: ClosedJaxpr) -> GraphProto:
            graph, kinds = Graph(self), [(aval.dtype, aval.shape) for aval in branch.out_avals]
            return graph.finish([], self._declare(*kinds), graph.add(branch, arguments))

        otherwise, then = map(subgraph, branches)
        chosen = self("Equal", index, np.ones((), np.int32))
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

        def test(graph: Graph, state: Sequence[Value]) -> str:
            # Under vmap there is an answer for each image, and only one image is exported.
            (answers,) = graph.add(cond_jaxpr, [*for_test, *state])
            return graph("Reshape", answers, np.zeros(0, np.int64))

        carried = [(aval.dtype, aval.shape) for aval in body_jaxpr.out_avals]
        body, given = Graph(self), self._declare((np.int64, ()), (bool, ()), *carried)
        state = body.add(body_jaxpr, [*for_body, *(value.name for value in given[2:])])
        again = test(body, state)
        loop = body.finish(given, self._declare((bool, ()), *carried), [again, *state])
        return self.several("Loop", len(start), "", test(self, start), *start, body=loop)
