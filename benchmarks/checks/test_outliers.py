"""The choice of designs where some outcomes may be stray."""

import numpyro.distributions as dist

import lindley as ly


def test_a_repeat_is_worth_more_when_one_result_may_be_stray():
    model = ly.Model(
        {"a": dist.Normal(0.0, 30.0), "b": dist.Normal(0.0, 1.5)},
        {"which": ly.Choice(["a", "b"])},
        likelihood=lambda a, b, which: dist.Normal(a if which == "a" else b),
    )
    # Without outliers a second look at a gains 0.35 nats, and a first at b 0.59.
    study = ly.Study(model, outliers=0.3)
    assert study.ask_batch(2) == [{"which": "a"}] * 2
    study.tell({"which": "a"}, 10.0)
    assert study.ask() == {"which": "a"}
