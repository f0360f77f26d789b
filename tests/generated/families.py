"""The grammar of distributions. Each is written as a user's code and as a law of the brute force.

Arguments are numbers in a prior and expressions in a likelihood, always in standardised units. The
user's code is in `Units` of its own.
"""

import math
from typing import NamedTuple

import numpy as np


def folded(expression):
    """The expression, or its value if it is constant: a prior holds only Python numbers."""
    try:
        return repr(float(eval(str(expression), {"jnp": np})))
    except NameError:
        return expression


def is_constant(expression):
    return folded(f"({expression})") != f"({expression})"


def array(*entries):
    module = "np" if all(map(is_constant, entries)) else "jnp"
    return f"{module}.array([{', '.join(map(folded, entries))}])"


class Units(NamedTuple):
    """A user's number is `offset + scale * x`, where x is the standardised one."""

    offset: float = 0
    scale: float = 1

    def value(self, x):
        return self.offset + self.scale * x

    def size(self, expression):
        return folded(expression if self.scale == 1 else f"{self.scale} * ({expression})")

    def at(self, expression):
        size = self.size(expression)
        return folded(f"{self.offset} + {size}") if self.offset else size

    def rate(self, expression):
        return folded(f"1 / ({self.size(expression)})")


class Written(NamedTuple):
    code: str
    law: str
    units: Units = Units()
    has_tails: bool = False  # whether the guide lets its values be censored
    is_whole: bool = False


# In these tables {m} is a location, {s} a scale, {r} its reciprocal and {k} a shape from 2 to 6.
REAL = {
    "Normal": ("{m}, {s}", "'norm'"),
    "Laplace": ("{m}, {s}", "'laplace'"),
    "Logistic": ("{m}, {s}", "'logistic'"),
    "Cauchy": ("{m}, {s}", "'cauchy'"),
    "SoftLaplace": ("{m}, {s}", "'hypsecant'"),
    "StudentT": ("{k} + 2, {m}, {s}", "'t', {k} + 2"),
    "Gumbel": ("{m}, {s}", "'gumbel_r'"),
    "AsymmetricLaplace": ("{m}, {s}, {k} / 3", "'laplace_asymmetric', {k} / 3"),
}
TRUNCATABLE = ["Normal", "Normal", "Laplace", "Logistic", "Cauchy", "SoftLaplace"]
POSITIVE = {
    "Exponential": ("{r}", "'expon', scale={s}"),
    "Gamma": ("{k}, {k} * {r}", "'gamma', {k}, scale={s} / {k}"),
    "LogNormal": ("{log_s}, 1.5 / {k}", "'lognorm', 1.5 / {k}, scale={s}"),
    "Weibull": ("{s}, {k} / 2", "'weibull_min', {k} / 2, scale={s}"),
    "HalfNormal": ("{s}", "'halfnorm', scale={s}"),
    "HalfCauchy": ("{s}", "'halfcauchy', scale={s}"),
    "InverseGamma": ("{k} + 3, {k} * {s}", "'invgamma', {k} + 3, scale={k} * {s}"),
    "Pareto": ("{s}, {k} + 1", "'pareto', {k} + 1, scale={s}"),
    "Gompertz": ("1 / {k}, {r}", "'gompertz', 1 / {k}, scale={s}"),
    "LogUniform": ("{s} / {k}, {s} * {k}", "'loguniform', 1 / {k}, {k}, scale={s}"),
    "Dagum": ("1.5, {k} + 1, {s}", "'burr', {k} + 1, 1.5, scale={s}"),
}
CUSTOM_REAL = {
    "WideNormal": "'norm', loc={m}, scale=2 * {s}",
    "SpikyNormal": "'laplace', loc={m}, scale={s}",
    "MirroredGumbel": "'gumbel_l', loc={m}, scale={s}",
    "Triangular": "'triang', 0.5, loc={m} - {s}, scale=2 * {s}",
}
# SciPy's families, each with shapes that suit it.
SCIPY_CONTINUOUS = {
    "norm": "", "uniform": "", "expon": "", "laplace": "", "logistic": "", "gumbel_l": "",
    "halfnorm": "", "rayleigh": "", "maxwell": "", "arcsine": "", "cosine": "", "cauchy": "",
    "t": "5", "gamma": "0.7", "chi2": "4", "beta": "2, 5", "lognorm": "0.6", "invgamma": "6",
    "weibull_min": "1.5", "weibull_max": "2.5", "triang": "0.3", "trapezoid": "0.2, 0.7",
    "truncnorm": "-0.5, np.inf", "truncexpon": "2", "loguniform": "0.1, 10", "pareto": "6",
    "genextreme": "0.2", "genpareto": "-0.3", "gennorm": "4", "dweibull": "2", "fisk": "6",
    "powerlaw": "1.7", "nakagami": "2", "johnsonsu": "1, 2", "loggamma": "2", "betaprime": "4, 8",
}  # fmt: skip
SCIPY_DISCRETE = {
    "poisson": "4", "binom": "12, 0.4", "randint": "-3, 6", "geom": "0.3", "nbinom": "4, 0.5",
    "bernoulli": "0.4", "hypergeom": "30, 12, 10", "betabinom": "9, 2, 3", "dlaplace": "0.6",
}  # fmt: skip


class Families:
    """Draws distributions. `tags` names the productions that were used."""

    def __init__(self, random):
        self.random, self.tags = random, []

    def number(self, low, high):
        return round(self.random.uniform(low, high), 2)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *names, **weights):
        options = dict.fromkeys(names, 1) | weights
        (name,) = self.random.choices(list(options), list(options.values()))
        self.tags.append(name)
        return name

    def units(self, *, offset=True):
        if self.chance(0.3):
            return Units()
        scale = float(f"1e{self.random.randint(-12, 12)}")
        self.tags.append("scaled")
        if not offset or self.chance(0.5):
            return Units(0, scale)
        # Of sixteen digits, this leaves six within an sd that is a tenth of the scale or more.
        size = self.random.choice([-1, 1, 1]) * 10 ** self.random.uniform(2, 9)
        self.tags.append("offset")
        return Units(float(f"{size * scale:.9g}"), scale)

    def plain_real(self, m, s, units, names=tuple(REAL)):
        name, k = self.pick(*names), self.number(2, 6)
        if name == "Uniform":
            code = f"dist.Uniform({units.at(f'{m} - 2 * {s}')}, {units.at(f'{m} + 2 * {s}')})"
            return Written(
                code, f"Family('uniform', loc={m} - 2 * {s}, scale=4 * {s})", units, True
            )
        arguments, family = REAL[name]
        code = f"dist.{name}({arguments.format(m=units.at(m), s=units.size(s), k=k)})"
        return Written(code, f"Family({family.format(k=k)}, loc={m}, scale={s})", units, True)

    def plain_positive(self, s, units, names=tuple(POSITIVE)):
        name, k, size = self.pick(*names), self.number(2, 6), units.size(s)
        arguments, family = POSITIVE[name]
        size = size if is_constant(size) else f"({size})"
        arguments = arguments.format(s=size, r=units.rate(s), log_s=folded(f"jnp.log({size})"), k=k)
        return Written(
            f"dist.{name}({arguments})", f"Family({family.format(s=s, k=k)})", units, True
        )

    def real(self, m, s):
        """About the location `m`, with a scale near `s`."""
        units = self.units()
        kind = self.pick(real=5, uniform=1.2, affine=2, mixture=2.5, custom=1.5)
        if kind == "real":
            return self.plain_real(m, s, units, ["Normal"] if self.chance(0.25) else REAL)
        if kind == "uniform":
            return self.plain_real(m, s, units, ["Uniform"])
        if kind == "affine":
            return self.affine(m, s, units)
        if kind == "mixture":
            return self.real_mixture(m, s, units)
        name = self.pick(*CUSTOM_REAL)
        s = f"2 * {s}" if name == "Triangular" else s
        code = f"custom.{name}({units.at(m)}, {units.size(s)})"
        return Written(code, f"Family({CUSTOM_REAL[name].format(m=m, s=s)})", units)

    def affine(self, m, s, units):
        kind = self.pick("affine of real", "affine of positive", "affine of Beta")
        if kind == "affine of real":
            base, domain = self.plain_real(0.0, 1.0, Units()), "real"
        elif kind == "affine of positive":
            names = ["Exponential", "Gamma", "Weibull", "HalfNormal", "LogNormal"]
            base, domain = self.plain_positive(2.0, Units(), names), "positive"
        else:
            base = Written("dist.Beta(2.0, 3.0)", "Family('beta', 2, 3)")
            domain, s = "unit_interval", f"5 * {s}"
        factor = f"-{s}" if self.pick("rising", "falling") == "falling" else s
        # Without a domain, NumPyro declares that the result may be any real number.
        stated = f", domain=constraints.{domain}" if self.chance(0.4) else ""
        transform = f"transforms.AffineTransform({units.at(m)}, {units.size(factor)}{stated})"
        code = f"dist.TransformedDistribution({base.code}, {transform})"
        return Written(code, f"Affine({base.law}, {m}, {factor})", units, True)

    def real_mixture(self, m, s, units):
        other = self.random.choice([f"{m} + {self.number(1, 4)}", f"-{m}", "0.5"])
        wide = f"{self.number(0.6, 3)} * {s}"
        kind = self.pick("MixtureSameFamily", "MixtureGeneral", "mixed supports")
        if kind == "MixtureGeneral":
            first, second = self.plain_real(m, s, units), self.plain_real(other, wide, units)
            return self.mixed(first, second)
        if kind == "mixed supports":
            first = self.plain_real(m, s, units, ["Uniform"])
            second = self.plain_real(other, wide, units, ["Uniform", "Normal"])
            is_alike = "Uniform" in second.code and self.chance(0.7)
            return self.mixed(first, second, "" if is_alike else ", support=constraints.real")
        name, share = self.pick("Normal", "Laplace", "Logistic"), self.number(0.2, 0.8)
        places, sizes = array(units.at(m), units.at(other)), array(units.size(s), units.size(wide))
        code = f"dist.MixtureSameFamily({_shares(share)}, dist.{name}({places}, {sizes}))"
        parts = [f"Family({REAL[name][1]}, loc={a}, scale={b})" for a, b in [(m, s), (other, wide)]]
        return Written(code, f"Mixture({share}, {', '.join(parts)})", units, True)

    def mixed(self, first, second, support=""):
        share = self.number(0.2, 0.8)
        code = f"dist.MixtureGeneral({_shares(share)}, [{first.code}, {second.code}]{support})"
        law = f"Mixture({share}, {first.law}, {second.law})"
        return Written(code, law, first.units, not first.is_whole, first.is_whole)

    def truncated(self, m, s):
        """`m` must stay within a few `s` of zero, or no mass would be left between the bounds."""
        units = self.units()
        base, bounds, stated = self.plain_real(m, s, units, TRUNCATABLE), [], ""
        kind = self.pick("truncated low", "truncated high", "truncated twice")
        for side, sign, is_open in ("low", -1, "high" in kind), ("high", 1, "low" in kind):
            infinity = "np.inf" if sign > 0 else "-np.inf"
            bounds.append(infinity if is_open else sign * self.number(0.2, 2))
            if not is_open:
                stated += f", {side}={units.at(bounds[-1])}"
            elif self.pick("infinite bound", "no bound") == "infinite bound":
                stated += f", {side}={infinity}"
        code = f"dist.TruncatedDistribution({base.code}{stated})"
        if base.code.startswith(("dist.Normal", "dist.Cauchy")):
            code = f"dist.Truncated{base.code.removeprefix('dist.')[:-1]}{stated})"
        return Written(code, f"Truncated({base.law}, {bounds[0]}, {bounds[1]})", units, True)

    def positive(self, s):
        """With a typical size of `s`."""
        units = self.units(offset=False)
        kind = self.pick(positive=6, exp=1.5, folded=1.5, mixture=1, SlowGamma=0.5, Rayleigh=0.5)
        if kind == "positive":
            return self.plain_positive(s, units)
        if kind == "exp":
            names, logs = ["Normal", "Logistic", "Laplace", "Uniform"], Units(math.log(units.scale))
            base = self.plain_real(folded(f"jnp.log({s})"), self.number(0.15, 0.5), logs, names)
            code = f"dist.TransformedDistribution({base.code}, transforms.ExpTransform())"
            return Written(code, f"Exp({base.law})", units, True)
        if kind == "folded":
            base = self.plain_real(s, self.number(0.3, 1), units)
            return Written(
                f"dist.FoldedDistribution({base.code})", f"Folded({base.law})", units, True
            )
        if kind == "mixture":
            names = ["Exponential", "Gamma", "LogNormal", "Weibull", "HalfNormal", "Pareto"]
            first, second = (self.plain_positive(each, units, names) for each in (s, f"3 * {s}"))
            return self.mixed(first, second, ", support=constraints.positive")
        if kind == "Rayleigh":
            return Written(
                f"custom.Rayleigh({units.size(s)})", f"Family('rayleigh', scale={s})", units
            )
        code = f"custom.SlowGamma(3.0, 9 * {units.rate(s)})"
        return Written(code, f"Family('gamma', 3, scale={s} / 3)", units)

    def hurdle(self, s):
        """A positive amount, or exactly zero."""
        units, gate = self.units(offset=False), self.number(0.1, 0.5)
        if self.pick("HurdleGamma", "HurdleLogNormal") == "HurdleGamma":
            code = f"dist.HurdleGamma({gate}, 4.0, {units.rate(s)})"
            return Written(code, f"ZeroInflated({gate}, Family('gamma', 4, scale={s}))", units)
        code = f"dist.HurdleLogNormal({gate}, jnp.log({units.size(s)}), 0.4)"
        return Written(code, f"ZeroInflated({gate}, Family('lognorm', 0.4, scale={s}))", units)

    def share(self, p, k):
        """Between zero and one, near `p`, and the nearer the greater `k` is."""
        kind = self.pick(Beta=2, BetaProportion=1, Kumaraswamy=1, sigmoid=2)
        first, second = folded(f"{k} * {p}"), folded(f"{k} * (1 - {p})")
        if kind == "Kumaraswamy":
            law = f"Root(Family('beta', 1, {second}), {first})"
            return Written(f"dist.Kumaraswamy({first}, {second})", law)
        if kind == "sigmoid":
            centre, names = folded(f"jnp.log({p} / (1 - {p}))"), ["Normal", "Logistic", "Uniform"]
            base = self.plain_real(centre, round(1.5 / k**0.5, 2), Units(), names)
            units, steps = self.units(), "transforms.SigmoidTransform()"
            if units != Units():
                scaling = f"transforms.AffineTransform({units.at(0)}, {units.scale})"
                steps = f"[{steps}, {scaling}]"
            code = f"dist.TransformedDistribution({base.code}, {steps})"
            return Written(code, f"Sigmoid({base.law})", units, True)
        code = f"dist.Beta({first}, {second})" if kind == "Beta" else f"dist.{kind}({p}, {k})"
        return Written(code, f"Family('beta', {first}, {second})", has_tails=True)

    def count(self, mean):
        """A count with no upper limit."""
        k, gate = self.number(2, 9), self.number(0.1, 0.5)
        poisson = f"Family('poisson', {mean})"
        spread = f"Family('nbinom', {k}, {k} / ({k} + {mean}))"
        chance = folded(f"1 / (1 + {mean})")
        options = {
            "Poisson": (f"{mean}", poisson, True),
            "NegativeBinomial2": (f"{mean}, {k}", spread, True),
            "GammaPoisson": (f"{k}, {k} / ({mean})", spread, True),
            "Geometric": (chance, f"Family('geom', {chance}, loc=-1)", False),
            "ZeroInflatedPoisson": (f"{gate}, {mean}", f"ZeroInflated({gate}, {poisson})", True),
            "ZeroInflatedNegativeBinomial2": (
                f"{mean}, {k}, gate={gate}", f"ZeroInflated({gate}, {spread})", True
            ),
            "WithBackground": (f"{mean}", f"Family('poisson', {mean} + 2)", False),
            "Attempts": (chance, f"Family('geom', {chance})", False),
        }  # fmt: skip
        name = self.pick(*options, "mixed counts", Poisson=3)
        if name == "mixed counts":
            first = Written(f"dist.Poisson({mean})", poisson, is_whole=True)
            return self.mixed(first, Written(f"dist.Poisson({k})", f"Family('poisson', {k})"))
        return _whole(name, *options[name])

    def successes(self, p, n):
        """Out of `n` trials."""
        binomial, gate = f"Family('binom', {n}, {p})", self.number(0.1, 0.4)
        first, second = folded(f"0.5 + 6 * {p}"), folded(f"6.5 - 6 * {p}")
        spread = f"Table(stats.betabinom.pmf(np.arange({n} + 1), {n}, {first}, {second}))"
        options = {
            "Binomial": (f"{n}, {p}", binomial, True),
            "BinomialLogits": (f"{_logit(p)}, {n}", binomial, True),
            "BetaBinomial": (f"{first}, {second}, {n}", spread, False),
            "ZeroInflatedDistribution": (
                f"dist.Binomial({n}, {p}), gate={gate}", f"ZeroInflated({gate}, {binomial})", True
            ),
            "Failures": (f"{p}, {n}", f"Family('binom', {n}, 1 - {p})", False),
        }  # fmt: skip
        name = self.pick(*options, Binomial=3)
        return _whole(name, *options[name])

    def answer(self, p):
        """Yes or no."""
        name = self.pick(Bernoulli=3, BernoulliLogits=2, Lapsing=1)
        yes = f"(0.1 + 0.8 * {p})" if name == "Lapsing" else p
        return _whole(
            name, _logit(p) if name == "BernoulliLogits" else p, f"Table(1 - {yes}, {yes})"
        )

    def category(self, p):
        """One of three."""
        name = self.pick("Categorical", "CategoricalLogits", "OrderedLogistic")
        if name == "OrderedLogistic":
            low, high = (f"special.expit({cut} - {_logit(p)})" for cut in (-1, 0.5))
            law = f"Table({low}, {high} - {low}, 1 - {high})"
            return _whole(name, f"{_logit(p)}, np.array([-1.0, 0.5])", law)
        chances = [f"{p} ** 2", f"2 * {p} * (1 - {p})", f"(1 - {p}) ** 2"]
        given = chances if name == "Categorical" else [f"jnp.log({each})" for each in chances]
        return _whole(name, array(*given), f"Table({', '.join(chances)})")

    def scipy(self, *, is_whole):
        table = SCIPY_DISCRETE if is_whole else SCIPY_CONTINUOUS
        name = self.random.choice(list(table))
        self.tags.append(f"scipy.{name}")
        shapes = f"{table[name]}, " if table[name] else ""
        units = self.whole_units() if is_whole else self.units()
        placing = f"loc={units.offset}" + ("" if is_whole else f", scale={units.scale}")
        code, law = f"stats.{name}({shapes}{placing})", f"Family('{name}', {table[name]})"
        return Written(code, law, units, is_whole=is_whole)

    def whole_units(self):
        return Units(self.random.choice([0, 0, 2000, 10**6, 1_700_000_000]))


def _shares(share):
    return f"dist.Categorical(np.array([{share}, {1 - share:.2f}]))"


def _logit(p):
    return folded(f"jnp.log({p}) - jnp.log1p(-{p})").join("()")


def _whole(name, arguments, law, has_tails=False):
    module = "custom" if name in ("WithBackground", "Attempts", "Failures", "Lapsing") else "dist"
    return Written(f"{module}.{name}({arguments})", law, Units(), has_tails, True)
