"""What an exported ONNX file holds, and how a part of it is run. This imports no JAX."""

import importlib.machinery
import importlib.util
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np


def _load_schema() -> Any:
    """The onnx package's message classes alone: importing all of it takes half a second more."""
    package: Any = importlib.util.find_spec("onnx")
    folders = package.submodule_search_locations
    spec: Any = importlib.machinery.PathFinder.find_spec("onnx_ml_pb2", folders)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


if TYPE_CHECKING:
    import onnx as schema
else:
    schema = _load_schema()

ABOUT_KEY, RUN_KEY = "rotdet", "rotdet_run"  # Of the file's metadata.
# Every form computes these two tensors: what each anchor predicts, before NMS.
ALL_SHAPES, ALL_SCORES = "all_shapes", "all_scores"
# Named constants: the cut-off, and the score from which candidates count towards a crowd.
MIN_SCORE, CROWD_SCORE = "min_score", "crowd_score"


def _subgraphs(node: schema.NodeProto) -> Iterator[schema.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[schema.NodeProto]) -> Iterator[schema.NodeProto]:
    """Those inside loops and branches too."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from all_nodes(graph.node)


def needed_for(
    outputs: Iterable[schema.ValueInfoProto],
    nodes: Sequence[schema.NodeProto],
    constants: Iterable[schema.TensorProto],
) -> tuple[list[schema.NodeProto], list[schema.TensorProto]]:
    """Those of a graph's nodes and constants on which `outputs` depend."""
    wanted, needed = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            needed.append(node)
            wanted.update(name for inner in all_nodes([node]) for name in inner.input)
    return needed[::-1], [constant for constant in constants if constant.name in wanted]


def is_self_contained(part: Any) -> bool:
    """Whether it has only standard operators, and no tensor that is kept in another file."""
    if isinstance(part, schema.TensorProto):
        return part.data_location == schema.TensorProto.DEFAULT and not part.external_data
    if isinstance(part, schema.NodeProto) and part.domain:
        return False
    return all(
        is_self_contained(inner)
        for field, value in part.ListFields()
        if field.message_type
        for inner in ([value] if hasattr(value, "ListFields") else value)
    )


def parse(content: bytes) -> schema.ModelProto:
    return schema.ModelProto.FromString(content)


def cut_before_nms(model: schema.ModelProto, any_size: bool) -> None:
    """Makes ALL_SHAPES and ALL_SCORES the outputs, and drops what follows them."""
    graph = model.graph
    del graph.output[:]
    for name in ALL_SHAPES, ALL_SCORES:
        graph.output.add(name=name).type.tensor_type.elem_type = schema.TensorProto.FLOAT
    nodes, constants = needed_for(graph.output, graph.node, graph.initializer)
    _keep_named(graph.node, {node.name for node in nodes})
    _keep_named(graph.initializer, {constant.name for constant in constants})
    if any_size:
        height, width, _ = graph.input[0].type.tensor_type.shape.dim
        height.dim_param, width.dim_param = "height", "width"


def _keep_named(items: Any, names: Collection[str]) -> None:
    for index in reversed(range(len(items))):
        if items[index].name not in names:
            del items[index]


def start_session(model: schema.ModelProto, variable: str) -> Any:
    """A function of images and a score, which takes the place of the constant named `variable`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports its use to Microsoft.
    import onnxruntime

    graph = model.graph
    _keep_named(graph.initializer, {constant.name for constant in graph.initializer} - {variable})
    scalar = graph.input.add(name=variable).type.tensor_type
    scalar.elem_type = schema.TensorProto.FLOAT
    scalar.shape.SetInParent()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    # Idle threads would take the cores from reading images and from NMS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # In TF32, which is CUDA's default, boxes would move by more than rounding.
    wanted = [("CUDAExecutionProvider", {"use_tf32": 0}), ("CPUExecutionProvider", {})]
    providers = [each for each in wanted if each[0] in onnxruntime.get_available_providers()]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return lambda images, score: session.run(
        None, {"image": images, variable: np.array(score, np.float32)}
    )
