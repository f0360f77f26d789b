"""Measure every figure in docs/figures.md again, or only those whose names hold the words given.

python -m benchmarks [WORD ...]

The page names each command in a comment, and what that prints replaces the block after it. Run with
nothing else on the machine: all of it takes hours.
"""

import datetime
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from lindley.cores import core_count

PAGE = Path(os.environ.get("FIGURES", Path(__file__).parents[1] / "docs" / "figures.md"))
BLOCK = re.compile(r"<!-- (benchmarks\.[\w -]+) -->\n.*?<!-- end -->", re.DOTALL)


def machine():
    import jax

    cpus = Path("/proc/cpuinfo")
    named = cpus.exists() and re.search(r"model name\s*: (.*)", cpus.read_text())
    device = jax.devices()[0]
    return (
        f"{datetime.date.today()}, {core_count()} of the cores of "
        f"{named[1] if named else platform.machine()}"
        + f" and {device.device_kind}" * (device.platform != "cpu")
        + f", Python {platform.python_version()}, JAX {version('jax')}"
    )


def with_figures(page, command, printed, stamp):
    figures = printed.strip() if printed.startswith("|") else f"```text\n{printed.strip()}\n```"
    block = f"<!-- {command} -->\n{figures}\n\n<sub>{stamp}</sub>\n<!-- end -->"
    return BLOCK.sub(lambda found: block if found[1] == command else found[0], page)


def main(words):
    for command in BLOCK.findall(PAGE.read_text()):
        if not words or any(word in command for word in words):
            arguments = [sys.executable, "-m", *command.split()]
            printed = subprocess.run(
                arguments, check=True, stdout=subprocess.PIPE, text=True
            ).stdout
            print(command, printed, sep="\n", flush=True)
            PAGE.write_text(with_figures(PAGE.read_text(), command, printed, machine()))


if __name__ == "__main__":
    main(sys.argv[1:])
