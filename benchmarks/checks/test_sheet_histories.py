"""Two thousand generated histories of sheets. Run with -s to see what they did."""

from collections import Counter

import pytest

from tests.sheet_histories import history

_LOT = 250


@pytest.mark.parametrize("first", range(0, 2000, _LOT))
def test_no_row_is_lost_or_counted_twice_and_no_file_overwritten(tmp_path_factory, first):
    counts = Counter()
    for seed in range(first, first + _LOT):
        counts += history(seed, tmp_path_factory.mktemp(f"history-{seed}-"))
    print(dict(counts))
    assert min(counts["refusals"], counts["writes refused"]) > 0
