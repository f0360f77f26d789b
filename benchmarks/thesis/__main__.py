"""Rerun the thesis's experiments, print their figures and draw them.

python -m benchmarks.thesis [FOLDER] [--full]

`--full` uses the thesis's own numbers of runs and grid points, and takes far longer.
"""

import argparse
import warnings
from pathlib import Path

import lindley as ly
from benchmarks.thesis import schedules, sequential, toy

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path("build/thesis"))
parser.add_argument("--full", action="store_true")
arguments = parser.parse_args()
arguments.folder.mkdir(parents=True, exist_ok=True)
warnings.simplefilter("once", ly.LindleyWarning)

for part in (toy, sequential, schedules):
    for name, figure in part.figures(arguments.full):
        figure.savefig(arguments.folder / f"{name}.png", dpi=70)
print(f"The pictures are in {arguments.folder}")
