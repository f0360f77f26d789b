"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def run_parts(**parts):
    """Those named on the command line, or else all."""
    for name in sys.argv[1:] or parts:
        parts[name]()


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def from_peer(script, *task):
    """What a script beside this one prints as JSON, in the peers' environment."""
    command = [os.environ.get("PEERS", ".peers/bin/python"), Path(__file__).with_name(script)]
    done = subprocess.run([*command, json.dumps(task)], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])
