"""Runs the network on views of images: in batches, on every device of this host."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rotdet import geometry
from rotdet.detectors.head_output import Candidates, HeadOutput
from rotdet.detectors.network import Network
from rotdet.images.pixels import RGB
from rotdet.inference.candidates import CutOffs, Kept, is_crowded, suppress_on_host, usual_limit

_LARGEST_BATCH = 8  # Views for each accelerator.
_BATCH_PIXELS = _LARGEST_BATCH * 1024**2
_LARGE_VIEW = 1024**2
_BATCHES_AHEAD = 8  # On accelerators: how long a view waits for others of its shape.
_DECODED_AT_ONCE = 128


def head_outputs_of(network: Network, variables: Mapping[str, Any], images: Any) -> Any:
    return network.apply(unflatten_dict(variables, sep="/"), images)


def every_candidate(head: HeadOutput) -> tuple[Any, Any]:
    """Shapes of (batch, anchors, classes or 1, ...), and scores of (batch, anchors, classes)."""
    batch, anchors, classes = (scores := head.scores()).shape
    rows = jnp.broadcast_to(jnp.arange(anchors)[:, None], (batch, anchors, 1))
    return head.shapes(rows, jnp.arange(classes)[None, None]), scores


def _before_nms(head: HeadOutput, limit: int, min_score: Any) -> Candidates:
    """`head.detect` without its NMS. Only those that pass `min_score`, often few, are decoded."""
    count, slots, classes = (scores := head.scores()).shape
    passing = jnp.where(scores >= min_score, scores, 0).reshape(count, -1)
    scores, best = jax.lax.top_k(passing, limit := min(limit, slots * classes))
    size = min(limit, _DECODED_AT_ONCE)
    decode = jax.jit(lambda part: head.shapes(part // classes, part % classes))

    def fill(turn: Any, shapes: Any) -> Any:
        part = jax.lax.dynamic_slice_in_dim(best, turn * size, size, axis=1)
        return jax.lax.dynamic_update_slice_in_dim(shapes, decode(part), turn * size, axis=1)

    one = decode.eval_shape(best[:, :size])
    blank = jnp.zeros((count, limit, *one.shape[2:]), one.dtype)
    turns = -(-(scores > 0).sum(axis=1).max() // size)
    return Candidates(jax.lax.fori_loop(0, turns, fill, blank), scores, best % classes, scores > 0)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def _views_at_once(shape: Sequence[int]) -> int:
    each = np.clip(_BATCH_PIXELS // (shape[0] * shape[1]), 1, _LARGEST_BATCH)
    return jax.local_device_count() * (int(each) if on_accelerator() else 1)


def _views_ahead(shape: Sequence[int]) -> int:
    """How many views may be waiting or running when another is taken."""
    if on_accelerator():
        return _BATCHES_AHEAD * _views_at_once(shape)
    # A large view fills a CPU by itself, and a second would double the memory.
    return (1 if shape[0] * shape[1] >= _LARGE_VIEW else 4) * _views_at_once(shape) - 1


@dataclasses.dataclass
class _Batch:
    """Views of one shape, until they are sent off."""

    views: list[RGB] = dataclasses.field(default_factory=list)
    results: Future[list[Kept]] | None = None


class Runner:
    """Holds a network's compiled programs, and its variables on their devices."""

    shape = None  # It takes views of any shape.

    def __init__(self, network: Network) -> None:
        self._network = network
        self._program = functools.cache(self._compile)
        self._every_candidate = jax.jit(self._without_limit)
        self._placed: dict[Mesh, tuple[Mapping[str, Any], Any]] = {}
        self._lock = threading.Lock()  # Two threads would each make, and compile, a program.

    def _compile(self, mesh: Mesh) -> Callable[..., Any]:
        def detect(variables: Mapping[str, Any], images: Any, cut_offs: CutOffs) -> tuple[Any, ...]:
            head = head_outputs_of(self._network, variables, images)[-1]
            limit = usual_limit(images.shape[1:])
            # A CPU would pay for all `limit` candidates, so it leaves NMS to `_batch`.
            found = (
                head.detect(limit, cut_offs.lowest, cut_offs.nms_iou)
                if on_accelerator()
                else _before_nms(head, limit, cut_offs.lowest)
            )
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
    ) -> list[Kept]:
        images = np.zeros((size, *views[0].shape), np.uint8)
        np.stack(views, out=images[: len(views)])
        with self._lock:
            mesh, placed = self._on_devices(variables, min(size, jax.local_device_count()))
            program = self._program(mesh)
        images = jax.device_put(images, NamedSharding(mesh, PartitionSpec("views")))
        found = jax.device_get(program(placed, images, cut_offs))
        results = []
        for view, shapes, scores, labels, kept, crowded in zip(views, *found, strict=False):
            if crowded:
                results.append(self._crowded(variables, view, cut_offs))
                continue
            if not on_accelerator():
                kept = geometry.nms(shapes, scores, cut_offs.nms_iou, labels, kept)
            results.append(Kept(shapes[kept], scores[kept], labels[kept]))
        return results

    def run(
        self,
        variables: Mapping[str, Any],
        views: Sequence[RGB],
        cut_offs: CutOffs,
        alone: bool = False,
    ) -> list[Kept]:
        """`stream` without tags."""
        return [kept for _, kept in self.stream(variables, enumerate(views), cut_offs, alone)]

    def stream[T](
        self,
        variables: Mapping[str, Any],
        jobs: Iterator[tuple[T, RGB | None]],
        cut_offs: CutOffs,
        alone: bool = True,
    ) -> Iterator[tuple[T, Any]]:
        """Each view's tag with its `Kept`, or None for None, in order.

        Batches are padded, unless there is only one view in all and it may run `alone`.
        """
        # A cut-off of another type would compile another program.
        cut_offs = CutOffs(*map(float, cut_offs))
        filling: dict[tuple[int, ...], _Batch] = collections.defaultdict(_Batch)
        queue: collections.deque[tuple[T, _Batch | None, int]] = collections.deque()

        def send(batch: _Batch) -> Future[list[Kept]]:
            if batch.results is None:
                views, batch.views = batch.views, []
                del filling[views[0].shape]
                size = 1 if alone and count == 1 else _views_at_once(views[0].shape)
                batch.results = pool.submit(self._batch, variables, views, cut_offs, size)
            return batch.results

        def oldest() -> tuple[T, Any]:
            tag, batch, index = queue.popleft()
            return tag, batch and send(batch).result()[index]

        count = ahead = 0
        # Two at a time: one alone leaves an accelerator waiting, and a CPU's cores half idle.
        with ThreadPoolExecutor(2) as pool:
            try:
                for tag, view in jobs:
                    if view is None:
                        queue.append((tag, None, 0))
                    else:
                        count, ahead, batch = (
                            count + 1,
                            _views_ahead(view.shape),
                            filling[view.shape],
                        )
                        queue.append((tag, batch, len(batch.views)))
                        batch.views.append(view)
                        if len(batch.views) == _views_at_once(view.shape):
                            send(batch)
                    while len(queue) > ahead:
                        yield oldest()
                for batch in list(filling.values()):
                    send(batch)
                while queue:
                    yield oldest()
            finally:
                pool.shutdown(cancel_futures=True)
