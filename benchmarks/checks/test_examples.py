"""The examples on their real data."""

import re

import pytest

from tests.test_command import ROOT, python

OUTBREAK = ROOT.parent / "shared" / "data" / "influenza_1978_school.csv"


@pytest.mark.skipif(not OUTBREAK.exists(), reason="the outbreak's data are not at hand")
def test_the_influenza_example():
    done = python(str(ROOT / "examples" / "influenza.py"), str(OUTBREAK))
    assert done.returncode == 0, done.stderr
    assert len(set(re.findall(r"Day (\d+)", done.stdout))) == 5
    chosen, even, every = (
        float(each) for each in re.findall(r"± ([\d.]+)$", done.stdout, re.MULTILINE)
    )
    assert every < min(chosen, even)
