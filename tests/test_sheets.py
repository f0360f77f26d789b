"""Sheets as people save them."""

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lindley as ly
from lindley.model.layout import Layout
from lindley.sheets import files
from lindley.sheets.columns import Columns
from lindley.sheets.reading import read_sheet

LABELS = ["=1+1", "Grün", "007"]
MODEL = ly.Model(
    {"a": dist.Normal()},
    {"time": ly.Real(0, 4, unit="day"), "dye": ly.Choice(LABELS)},
    simulator=lambda rng: 0,
)
COLUMNS = Columns(MODEL, Layout({"y": ()}))
CLEAN = "time,dye,y\n1.5,Grün,1200.25\n2,=1+1,<0.5\n"
EXPECTED = [({"time": 1.5, "dye": "Grün"}, 1200.25), ({"time": 2, "dye": "=1+1"}, ly.Below(0.5))]


def read(path, text=None, encoding="utf-8"):
    if text is not None:
        path.write_bytes(text.encode(encoding))
    return [(row.design, row.outcome) for row in read_sheet(path, COLUMNS)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (
            "Versuch Nr. 3;;\n\nTime "
            "(days);DYE;Y;Bemerkung\n1,5;grün;1.200,25;schön\n;;;\n2;'=1+1;< 0,5;\n",
            "utf-8",
        ),
        ('y , time, dye\n"1,200.25", 1.50, Grün \n\n<.5, 2.0, =1+1\n', "utf-8"),
    ],
)
def test_a_sheet_reads_as_the_clean_one_does(tmp_path, text, encoding):
    assert read(tmp_path / "sheet.csv", text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time;dye;y\n1;007;1.234\n", "row 2, column 'y'.*1234 or 1.234"),
        ("time,dye,y\n1,007,3\n1,007,1,5\n", "row 3, has more cells"),
        ("time,dye,y\n,007,3\n", "row 2, column 'time'.*empty"),
        ("time,dye,y\n1,blue,3\n", "column 'dye'.*not a known value"),
        ("time,dye,y\n1,007,3 mg\n", "not a number"),
        ("time,dye\n1,007\n", "no column named 'y'"),
        ("time,dye,y,Y\n1,007,1,2\n", "2 columns are named 'y'"),
        ("time (h),dye,y\n1,007,1\n", "unit is day"),
        ("", "no column"),
        ('time,dye,y,note\n1,007,3,"5 inch\n2,007,4,\n', "row 2, opens a quotation"),
        ('time,dye,y,note\n1,007,3,"5\n2,007,4,\n3,007,4,6"\n', "row 2, opens a quotation"),
        ("time,dye,y\n1,007,10²\n", "'10²' is not a number"),
        ("time,dye,y\n1,007,≤5\n", "'≤5' is not a number"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(ly.SheetError, match=message):
        read(tmp_path / "sheet.csv", text)


@given(st.floats(-1e18, 1e18), st.sampled_from(LABELS), st.sampled_from(["csv", "xlsx"]))
def test_what_is_written_reads_back(tmp_path_factory, value, label, kind):
    path = tmp_path_factory.getbasetemp() / f"plan.{kind}"
    files.write(path, [["time", "dye", "y"], [1, label, value]])
    ((design, outcome),) = read(path)
    assert design == {"time": 1, "dye": label}
    assert np.isclose(outcome, value, rtol=1e-15, atol=0)
    assert kind == "xlsx" or ",=" not in path.read_text("utf-8")
