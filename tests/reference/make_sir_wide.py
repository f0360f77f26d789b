"""Write sir_wide.json: the exact EIG of the SIR model under U(0, 1) priors.

Run from the project's root: python -m tests.reference.make_sir_wide (a few minutes).
"""

import json
from pathlib import Path

from tests.reference.make_exact import rounded, sir_curve

STEPS = [5, 10, 15, 20, 30, 50, 100, 200, 300]

if __name__ == "__main__":
    curve = rounded(zip([step / 100 for step in STEPS], sir_curve(STEPS, most=1.0), strict=True))
    Path(__file__).with_name("sir_wide.json").write_text(json.dumps(curve, indent=1) + "\n")
