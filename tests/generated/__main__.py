"""Compare Lindley with brute force on the generated models from FIRST to LAST, both included."""

import argparse
import json
import os
import sys
from collections import Counter
from pathlib import Path

from tests.generated.cases import case
from tests.generated.running import FAILURES, MAX_REFUSED, PATIENCE, headline, results


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--workers", type=int, default=1, help="how many processes to use")
    parser.add_argument("--out", type=Path, help="gains a line for each model that it lacks")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds for one model")
    parser.add_argument("--show", action="store_true", help="print the models and run nothing")
    options = parser.parse_args()
    numbers = range(options.first, options.last + 1)
    if not numbers or options.first < 0 or options.workers < 1:
        parser.error("Give 0 <= FIRST <= LAST, and one worker or more.")
    if options.show:
        for number in numbers:
            print(case(number), end="\n\n")
        return 0

    lines = options.out.read_text().splitlines() if options.out and options.out.exists() else []
    found = {each["number"]: each for each in map(json.loads, lines) if each["number"] in numbers}
    waiting = [number for number in numbers if number not in found]
    with (options.out or Path(os.devnull)).open("a") as out:
        for result in results(waiting, options.workers, options.patience):
            found[result["number"]] = result
            print(json.dumps(result), file=out, flush=True)
            if result["verdict"] != "right":
                print(headline(result), flush=True)
    return tally(found)


def tally(found):
    """Print the counts and the mean times, and return the exit status."""
    verdicts, seconds = Counter(each["verdict"] for each in found.values()), Counter()
    print(f"\n{verdicts['right']} of {len(found)} right")
    for verdict in ("refused", *FAILURES):
        which = sorted(number for number, each in found.items() if each["verdict"] == verdict)
        print(len(which), verdict, which or "")
    for each in found.values():
        seconds.update(each.get("seconds", {}))
    means = ", ".join(f"{stage} {spent / len(found):.2f}" for stage, spent in seconds.items())
    print(f"CPU seconds for each model: {means}")
    has_failed = any(verdicts[verdict] for verdict in FAILURES)
    return int(has_failed or verdicts["refused"] > MAX_REFUSED * len(found))


if __name__ == "__main__":
    sys.exit(main())
