"""Times rotdet beside its peers, and checks that they give the same answers.

python benchmarks/speed.py --peer-python PYTHON... --dota LABELS --ssdd DATA --model DIR

Each peer runs in the first of the Pythons that has it, and is skipped if none has. Rows that need
data or a model are skipped without them.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import commands
import jax
import numpy as np
import workloads
from common import best_time

from rotdet import geometry, losses
from rotdet.cli.process import reuse_freed_memory


class Contest(NamedTuple):
    title: str
    job: str  # Its name in peers.py.
    inputs: tuple[np.ndarray, np.ndarray]
    ours: Callable[[], Any]
    peers: tuple[str, ...]
    comparable: bool = True


def compiled(function: Callable[..., Any], inputs: tuple[np.ndarray, ...]) -> Callable[[], Any]:
    function, on_device = jax.jit(function), jax.device_put(inputs)
    return lambda: jax.block_until_ready(function(*on_device))


def overlaps() -> Iterator[Contest]:
    rivals = "powerboxes", "torchvision", "mmrotate"
    for kind, count, side in [
        ("crowded", 1500, 60),
        ("crowded", 100, 60),
        ("spread", 3000, 1024),
        ("spread", 300, 1024),
    ]:
        boxes = workloads.scattered(count, side), workloads.scattered(count, side, 1)
        plain = functools.partial(geometry.pairwise_iou, *boxes)
        title = f"`pairwise_iou`, {count:,} x {count:,}, {kind}"
        yield Contest(title, "iou", boxes, plain, rivals if count == 1500 else rivals[:1])
        if count == 1500:
            jitted = compiled(geometry.pairwise_iou, boxes)
            yield Contest("The same under jit", "iou", boxes, jitted, rivals[:1])


def suppression() -> Iterator[Contest]:
    nms, given = functools.partial(geometry.nms, iou_threshold=0.1), workloads.clusters(2000)
    rivals = "powerboxes", "opencv", "mmrotate"
    yield Contest("`nms` under jit, 2,000 boxes", "nms", given, compiled(nms, given), rivals)
    yield Contest("The same, called plainly", "nms", given, lambda: nms(*given), rivals[:1])
    crowd = workloads.scattered(100_000, 1024), workloads.clusters(100_000)[1]
    loose, title = (
        functools.partial(geometry.nms, iou_threshold=0.5),
        "100,000 crowded boxes at 0.5",
    )
    yield Contest(f"`nms` under jit, {title}", "nms", crowd, compiled(loose, crowd), ())
    yield Contest("The same, called plainly", "nms", crowd, lambda: loose(*crowd), ())
    for count in (50_000, 300_000, 1_000_000):
        scene = workloads.clusters(count)
        ours = functools.partial(geometry.scene_nms, *scene, 0.1)
        yield Contest(f"`scene_nms`, {count:,} boxes", "scene_nms", scene, ours, rivals[:1])


def gradients() -> Iterator[Contest]:
    targets = workloads.scattered(100_000, 1024)
    pairs = workloads.jittered(targets), targets
    for loss in (losses.kld, losses.iou):
        ours = compiled(jax.grad(lambda p, t, loss=loss: loss(p, t).sum()), pairs)
        title = f"`losses.{loss.__name__}` with gradient, 100,000 pairs, against KLD"
        yield Contest(title, "kld", pairs, ours, ("mmrotate",), loss is losses.kld)


def step() -> Iterator[Contest]:
    reuse_freed_memory()  # As the training commands do.
    batch = workloads.scenes(2, 512, 40)
    title = "RetinaNet ResNet-50 KLD step, two 512 px images"
    yield Contest(title, "step", batch, workloads.retinanet_step(*batch), ("mmrotate",), False)


def in_words(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def difference(ours: Any, theirs: np.ndarray) -> str:
    if theirs.dtype == bool:
        return f"{np.sum(ours != theirs)} boxes"
    return f"{np.abs(ours - theirs).max() / np.abs(theirs).max():.0e}"


def print_header() -> None:
    print("| Work | rotdet | Peers | Ratio to the fastest | Difference |\n" + "|---" * 5 + "|")


def print_row(title: str, seconds: float, peers: dict[str, float], gap: str = "") -> None:
    theirs = ", ".join(f"{peer} {in_words(time)}" for peer, time in peers.items())
    ratio = f"{min(peers.values()) / seconds:.1f}" if peers else ""
    print(f"| {title} | {in_words(seconds)} | {theirs} | {ratio} | {gap} |", flush=True)


def hold(contest: Contest, pythons: list[str]) -> None:
    seconds, answer = best_time(contest.ours)
    rivals, title = {}, contest.title
    with tempfile.TemporaryDirectory() as folder:
        np.savez(given := Path(folder, "given.npz"), *contest.inputs)
        for peer in contest.peers:
            result = Path(folder, f"{peer}.npz")
            for python in pythons:
                script = Path(__file__).with_name("peers.py")
                if subprocess.run(
                    [python, script, peer, contest.job, given, result], stdout=2
                ).returncode:
                    title += f" ({peer} crashes)"
                    break
                if result.exists():
                    rivals[peer] = dict(np.load(result))
                    break
    best = min(rivals.values(), key=lambda rival: rival["seconds"], default=None)
    gap = difference(answer, best["answer"]) if best and contest.comparable else ""
    print_row(title, seconds, {peer: r["seconds"] for peer, r in rivals.items()}, gap)


if __name__ == "__main__":
    groups = {group.__name__: group for group in (overlaps, suppression, gradients, step)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*groups, "commands"])
    parser.add_argument("--peer-python", nargs="+", default=[sys.executable])
    parser.add_argument("--dota", type=Path, help="DOTA's label files")
    parser.add_argument("--ssdd", type=Path)
    parser.add_argument("--model", type=Path, help="a workdir trained on SSDD")
    options = parser.parse_args()
    print_header()
    for name in options.rows or [*groups, "commands"]:
        if name == "commands":
            for row in commands.rows(
                options.dota, options.ssdd, options.model, options.peer_python
            ):
                print_row(*row)
        else:
            for contest in groups[name]():
                hold(contest, options.peer_python)
