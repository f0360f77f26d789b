"""Information about a target where that about all parameters is above the particles' ceiling."""

import numpy as np
import pytest

import lindley as ly
from tests.models import assert_estimate
from tests.sharp import information, sharp_model


@pytest.mark.parametrize(
    ("target", "row"), [("a", [1, 0, 0]), (lambda a, b, c: a * b**0.3 / c, [1, 0.3, -1])]
)
def test_a_target_among_18_nats(target, row):
    found = ly.eig(sharp_model(2), {"d": 0.5}, target=target, effort="realtime")
    assert_estimate(found, information(row, 2, 0.5), 0.08)
    assert found.upper - found.lower < 0.05


def test_what_cannot_be_measured_is_refused():
    with pytest.raises(ly.OptionError, match="does not rise or fall steadily"):
        ly.eig(sharp_model(2), {"d": 0.5}, target=lambda a: np.log(a) ** 2, effort="realtime")
    with pytest.raises(ly.OptionError, match="Use estimator='auto'"):
        ly.eig(sharp_model(2), {"d": 0.5}, target="a", estimator=ly.estimators.PCE(64, 256))
