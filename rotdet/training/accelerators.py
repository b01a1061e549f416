"""Notices a GPU or TPU that JAX does not use."""

import os
import shutil
from pathlib import Path

import jax

from rotdet import console

# NVIDIA's driver on Linux, and on Windows as WSL sees it.
_NVIDIA_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so"))
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# Google's other PCI devices are the disks and network cards of its ordinary machines.
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def has_tpu() -> bool:
    def is_chip(device: Path) -> bool:
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
        return vendor == _GOOGLE and model in _TPU_CHIPS

    return any(map(is_chip, _PCI_DEVICES.glob("*")))


def _install(extra: str) -> str:
    return f'pip install "jax[{extra}]=={jax.__version__}"'


def report_unused_accelerator() -> None:
    """Says so if the work is about to fall to the CPU, unless the user asked for the CPU."""
    asked = jax.config.values["jax_platforms"] == "cpu"
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if jax.default_backend() != "cpu" or asked or hidden:
        return
    if has_tpu():
        kind, fix = "a TPU", f"Install the libtpu that matches JAX: {_install('tpu')}"
    elif any(path.exists() for path in _NVIDIA_FILES):
        kind, fix = "an NVIDIA GPU", f"Install the plugin that matches JAX: {_install('cuda12')}"
    elif os.name == "nt" and shutil.which("nvidia-smi"):
        kind, fix = "an NVIDIA GPU", "On Windows, JAX reaches it only from inside WSL 2."
    else:
        return
    console.say(f"Note: this machine has {kind}, but JAX sees only the CPU. {fix}")
