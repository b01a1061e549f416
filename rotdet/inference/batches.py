"""Runs the network on views of images: in batches, on every device of this host."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rotdet.detectors.head_output import HeadOutput
from rotdet.detectors.network import Network
from rotdet.images.pixels import RGB
from rotdet.inference.candidates import CutOffs, Kept, is_crowded, suppress_on_host, usual_limit

_LARGEST_BATCH = 8  # Views for each accelerator.
_BATCH_PIXELS = _LARGEST_BATCH * 1024**2
_SMALL_VIEW = 640**2

T = TypeVar("T")


def head_outputs_of(network: Network, variables: Mapping[str, Any], images: Any) -> Any:
    return network.apply(unflatten_dict(variables, sep="/"), images)


def every_candidate(head: HeadOutput) -> tuple[Any, Any]:
    """Shapes of (batch, anchors, classes or 1, ...), and scores of (batch, anchors, classes)."""
    batch, anchors, classes = (scores := head.scores()).shape
    rows = jnp.broadcast_to(jnp.arange(anchors)[:, None], (batch, anchors, 1))
    return head.shapes(rows, jnp.arange(classes)[None, None]), scores


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _views_at_once(shape: Sequence[int]) -> int:
    each = np.clip(_BATCH_PIXELS // (shape[0] * shape[1]), 1, _LARGEST_BATCH)
    return jax.local_device_count() * (int(each) if on_accelerator() else 1)


class Runner:
    """Holds a network's compiled programs, and its variables on their devices."""

    shape = None  # It takes views of any shape.

    def __init__(self, network: Network) -> None:
        self._network = network
        self.square = on_accelerator()  # There, fewer shapes make fuller batches.
        self._program = functools.cache(self._compile)
        self._every_candidate = jax.jit(self._without_limit)
        self._placed: dict[Mesh, tuple[Mapping[str, Any], Any]] = {}

    def _compile(self, mesh: Mesh) -> Callable[..., Any]:
        def detect(variables: Mapping[str, Any], images: Any, cut_offs: CutOffs) -> tuple[Any, ...]:
            head = head_outputs_of(self._network, variables, images)[-1]
            limit = usual_limit(images.shape[1:])
            found = head.detect(limit, cut_offs.lowest, cut_offs.nms_iou)
            return *found, is_crowded(head.scores(), limit, cut_offs.complete)

        # Each device runs the whole program on its own views, so none waits for another's NMS.
        whole, split = PartitionSpec(), PartitionSpec("views")
        specs: dict[str, Any] = {"in_specs": (whole, split, whole), "out_specs": split}
        return jax.jit(jax.shard_map(detect, mesh=mesh, check_vma=False, **specs))

    def _without_limit(self, variables: Mapping[str, Any], images: Any) -> tuple[Any, ...]:
        return every_candidate(head_outputs_of(self._network.for_crowds(), variables, images)[-1])

    def _on_devices(self, variables: Mapping[str, Any], count: int) -> tuple[Mesh, Any]:
        mesh = Mesh(np.array(jax.local_devices()[:count]), ("views",))
        if mesh not in self._placed or self._placed[mesh][0] is not variables:
            copies = jax.device_put(variables, NamedSharding(mesh, PartitionSpec()))
            self._placed[mesh] = variables, copies
        return mesh, self._placed[mesh][1]

    def _crowded(self, variables: Mapping[str, Any], view: RGB, cut_offs: CutOffs) -> Kept:
        _, placed = self._on_devices(variables, 1)
        shapes, scores = jax.device_get(self._every_candidate(placed, view[None]))
        return suppress_on_host(shapes[0], scores[0], cut_offs, usual_limit(view.shape))

    def _batch(
        self, variables: Mapping[str, Any], views: Sequence[RGB], cut_offs: CutOffs, size: int
    ) -> Iterator[Kept]:
        images = np.zeros((size, *views[0].shape), np.uint8)
        images[: len(views)] = views
        mesh, placed = self._on_devices(variables, min(size, jax.local_device_count()))
        images = jax.device_put(images, NamedSharding(mesh, PartitionSpec("views")))
        found = jax.device_get(self._program(mesh)(placed, images, cut_offs))
        for view, shapes, scores, labels, kept, crowded in zip(views, *found, strict=False):
            if crowded:
                yield self._crowded(variables, view, cut_offs)
            else:
                yield Kept(shapes[kept], scores[kept], labels[kept])

    def run(
        self,
        variables: Mapping[str, Any],
        views: Sequence[RGB | None],
        cut_offs: CutOffs,
        alone: bool = False,
    ) -> list[Any]:
        """`Kept` for each view, and None for None. Batches are padded, unless a view is `alone`."""
        # A cut-off of another type would compile another program.
        cut_offs = CutOffs(*map(float, cut_offs))
        by_shape = collections.defaultdict(list)
        for index, view in enumerate(views):
            if view is not None:
                by_shape[view.shape].append((index, view))
        results: dict[int, Kept] = {}
        for shape, alike in by_shape.items():
            size = 1 if alone else _views_at_once(shape)
            for start in range(0, len(alike), size):
                indices, batch = zip(*alike[start : start + size], strict=True)
                results |= zip(indices, self._batch(variables, batch, cut_offs, size), strict=True)
        return [results.get(index) for index in range(len(views))]

    def stream(
        self,
        variables: Mapping[str, Any],
        jobs: Iterator[tuple[T, RGB | None]],
        cut_offs: CutOffs,
    ) -> Iterator[tuple[T, Any]]:
        """`run` for any number of views, each with a tag that is handed back. Order is kept."""

        def run(group: list[tuple[T, RGB | None]], alone: bool) -> list[tuple[T, Any]]:
            tags, views = zip(*group, strict=True)
            return list(zip(tags, self.run(variables, views, cut_offs, alone), strict=True))

        size = _views_at_once((1, 1))
        running: collections.deque[Future] = collections.deque()
        groups = iter(lambda: list(itertools.islice(jobs, size)), [])
        # Two at a time: one alone leaves an accelerator waiting, and a CPU's cores half idle.
        with ThreadPoolExecutor(2) as pool:
            for number, group in enumerate(groups):
                running.append(pool.submit(run, group, number == 0 and len(group) == 1))
                # A large view fills a CPU by itself, and a second would double the memory.
                large = any(view is not None and view.size > 3 * _SMALL_VIEW for _, view in group)
                while len(running) > (0 if large and not on_accelerator() else 2):
                    yield from running.popleft().result()
            for result in running:
                yield from result.result()
