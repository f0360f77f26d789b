"""A study's folder whose simulator is a Perl program. Try `lindley ask examples/external`."""

import numpyro.distributions as dist

import lindley as ly

model = ly.Model(
    prior={"rate": dist.TruncatedNormal(1.0, 1.0, low=0.0)},
    design={"time": ly.Real(0, 4, unit="day")},
    simulator=ly.Command(["perl", "outbreak.pl"], outputs=["infected"]),
    timeout=5,
)
options = {"budget": 4000}
