"""Runs the notebooks among the packages that Colab has, from their first cell on.

Run it with the Python of a new environment that has the packages of colab.txt.
"""

import importlib.metadata
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parent.parent
# What Colab's kernel has imported before the first cell. An upgrade would change it underfoot.
LOADED = {"numpy": "numpy", "matplotlib": "matplotlib.pyplot", "pillow": "PIL.Image"}
# With a GPU, worker processes make the batches.
AS_WITH_A_GPU = "from rotdet.training import feeding; feeding.default_workers = lambda *_: 1"
ONE_VERSION = ("jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda12-pjrt")


def versions(*packages: str) -> dict[str, str]:
    importlib.invalidate_caches()
    return {package: importlib.metadata.version(package) for package in packages}


def pretend_cuda_is_installed() -> None:
    """pip then holds JAX's needs against Colab's CUDA libraries, without gigabytes to fetch."""
    listed = (ROOT / ".ci/colab.txt").read_text(encoding="utf-8")
    for name, version in re.findall(r"^# (nvidia-\S+)==(\S+)$", listed, re.MULTILINE):
        folder = Path(
            sysconfig.get_path("purelib"), f"{name.replace('-', '_')}-{version}.dist-info"
        )
        folder.mkdir(exist_ok=True)
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        (folder / "METADATA").write_text(about, encoding="utf-8")


def run(path: Path) -> str:
    """What the notebook prints."""
    notebook = nbformat.reads(path.read_text(encoding="utf-8"), as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("/content/rotdet", ROOT.as_posix())
    install = next(n for n, cell in enumerate(notebook.cells) if cell.cell_type == "code")
    notebook.cells.insert(install + 1, nbformat.v4.new_code_cell(AS_WITH_A_GPU))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"import {', '.join(LOADED.values())}"))
    # Away from the checkout, so that only the installed rotdet can be imported.
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": sys.prefix}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "".join(output.get("text", "") for output in outputs)


if __name__ == "__main__":
    pretend_cuda_is_installed()
    before = versions(*LOADED, "tensorflow")
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        print(path.name, printed := run(path), sep="\n", flush=True)
        if re.search("Warning: |WARNING:absl", printed):
            sys.exit(f"{path.name} shows a warning.")
    print(after := versions(*before), jax := versions(*ONE_VERSION))
    subprocess.run([sys.executable, "-c", "import tensorflow"], check=True)  # It still works.
    if after != before:
        sys.exit(f"The first cell changed packages that were {before}.")
    if len(set(jax.values())) > 1:
        sys.exit("JAX and its plugin differ in version, so JAX would not use the GPU.")
