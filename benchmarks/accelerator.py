"""One command for a GPU machine: checks the reference cases there, then times the main work.

python benchmarks/accelerator.py CASES [--peer-python PYTHON] [--side 1024] [--batch 8]

CASES is the folder of iou.json. The peer is torchvision's RetinaNet in bfloat16, which predicts
upright boxes and so has less to do. The target is twice its images a second.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs memory too.

import argparse
import sys
from pathlib import Path


def check_cases(folder: Path) -> None: ...


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=8)
    options = parser.parse_args()
