"""The grammar of models: priors, a design variable, and outcomes that depend on both.

A likelihood first standardises its parameters to `u` and `v` and its design `d` to an effect `x`
near one. The lines that follow are the same text in the user's program and the brute force's.
"""

from typing import NamedTuple

import numpy as np

from tests.generated.brute_force import evaluated
from tests.generated.families import Families, Units, Written

IMPORTS = """\
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from scipy import stats

import lindley as ly
from tests.generated import custom
"""
ONE_PARAMETER = [
    "u * x", "u * x", "u * x", "u + x", "2 * u * x * jnp.exp(-x)", "2 * jnp.tanh(u * x)",
    "2 * jnp.sin(u * x)", "jnp.abs(u - x + 1)", "x * jnp.maximum(u, -0.5)",
    "u / 2 + jnp.where(u > x - 1, 1.0, -1.0)",
]  # fmt: skip
TWO_PARAMETERS = [
    "(u + v * x) / 2", "(u * x - v) / 2", "u * jnp.exp(-x * jnp.tanh(v) / 3)",
    "jnp.sin(u * x) + v / 2", "(u + x * jnp.tanh(u * v)) / 2",
]  # fmt: skip
LIGHT_TAIL = 12  # standardised units, within which a prior may go through `exp` without overflow


class Outcome(NamedTuple):
    name: str
    written: Written
    size: int | None  # None for a single number
    limits: tuple = ()  # those of `ly.Censored`


class Draft(Families):
    """One random model, as a user's `program` and as the `reference` that the brute force reads."""

    def __init__(self, random):
        super().__init__(random)
        self.prior, self.laws, self.parameter_units, self.angles = {}, [], {}, []
        self.mapping = None  # from independent laws to parameters, where they are not the same
        self.user_lines, self.reference_lines = [], []
        self.natural = {}  # expressions for a parameter that is itself a "size" or a "chance"
        self.has_light_tails = True
        self.outcomes, self.returned, self.entry_lines = [], {}, []

        self._draw_parameters()
        self._draw_design()
        layout = self.pick(single=6, entries=3, pair=1.5)
        for name in ["y", "z"] if layout == "pair" else ["y"]:
            self._draw_outcome(name, has_entries=layout == "entries")

    @property
    def program(self):
        model = f"ly.Model(prior, {{'d': {self.variable}}}, likelihood=likelihood)"
        return f"{self.definitions}model = {model}\n"

    @property
    def definitions(self):
        returned = _dict(self.returned) if len(self.returned) > 1 else self.returned["y"]
        body = _body([*self.user_lines, f"return {returned}"])
        return f"prior = {_dict(self.prior)}\ndef likelihood({', '.join(self.prior)}, d):\n{body}\n"

    @property
    def reference(self):
        names = ", ".join(self.prior)
        mapping = self.mapping or f"{names}: {_dict({name: name for name in self.prior})}"
        body = _body([*self.reference_lines, "found = []", *self.entry_lines, "return found"])
        return (
            f"priors, angles = [{', '.join(self.laws)}], {self.angles}\n"
            f"parameters = lambda {mapping}\n"
            f"def entries({names}, d):\n{body}\n"
        )

    def _share_line(self, line):
        self.user_lines.append(line)
        self.reference_lines.append(line)

    def _draw_parameters(self):
        kind = self.pick(**{"one parameter": 7, "two parameters": 2.4, "vector": 1})
        self.is_pair = kind != "one parameter"
        if kind == "vector":
            self._draw_vector()
            return
        for name, standard in [("a", "u"), ("b", "v")][: 1 + self.is_pair]:
            written = self._draw_prior(name)
            self.prior[name], self.parameter_units[name] = written.code, written.units
            self.laws.append(written.law)
            if name in self.angles:
                self._share_line(f"{standard} = 1.5 * jnp.sin({name} - {self.number(-3, 3)})")
            else:
                self._standardise(name, standard, written)

    def _draw_prior(self, name):
        weights = {"real": 5, "truncated": 2, "positive": 4, "share": 2, "whole": 2, "SciPy": 4}
        weights |= {"whole SciPy": 1, "angle": 0.8, "spike": 0.1}
        kind = self.pick(**{f"{key} prior": value for key, value in weights.items()})
        kind = kind.removesuffix(" prior")
        if kind in ("real", "truncated"):
            return getattr(self, kind)(self.number(-1, 1), self.number(0.6, 1.5))
        if kind == "positive":
            return self.positive(self.number(0.5, 2))
        if kind == "share":
            return self.share(self.number(0.3, 0.7), self.number(1.5, 8))
        if kind == "whole":
            return self._draw_whole_prior()
        if kind == "angle":
            self.angles.append(name)
            m, k = self.random.choice([self.number(-3, 3), 3.1]), self.number(0.7, 6)
            code = self.random.choice([f"dist.VonMises({m}, {k})", f"stats.vonmises({k}, loc={m})"])
            return Written(code, f"Angle({m}, {k})")
        if kind == "spike":
            slab = self.plain_real(0.0, 1.0, Units(), ["Normal"])
            spike = Written("dist.Delta(0.0)", "Table(1.0)")
            return self.mixed(spike, slab, ", support=constraints.real")
        return self.scipy(is_whole=kind == "whole SciPy")

    def _draw_whole_prior(self):
        kind, p = self.pick("count", "successes", "few", "DiscreteUniform"), self.number(0.3, 0.7)
        if kind == "count":
            return self.count(self.number(2, 9))
        if kind == "successes":
            return self.successes(p, self.random.randint(3, 20))
        if kind == "few":
            return self.random.choice([self.answer, self.category])(p)
        units, top = self.whole_units(), self.random.randint(3, 30)
        code = f"dist.DiscreteUniform({units.offset}, {units.offset + top})"
        return Written(code, f"Family('randint', 0, {top + 1})", units, is_whole=True)

    def _standardise(self, name, standard, written):
        nodes, weights = evaluated(f"law = {written.law}")["law"].grid(101, 6)
        low, centre, high = np.quantile(
            nodes, [0.16, 0.5, 0.84], weights=weights, method="inverted_cdf"
        )
        centre, spread = float(f"{centre:.2g}"), float(f"{(high - low) / 2 or 1:.2g}")
        self.has_light_tails &= np.abs(nodes - centre).max() < LIGHT_TAIL * spread
        units = written.units
        self.user_lines.append(f"{standard} = ({name} - {units.at(centre)}) / {units.size(spread)}")
        self.reference_lines.append(f"{standard} = ({name} - {centre}) / {spread}")
        if self.is_pair or units.offset or nodes.min() <= 0:
            return
        if nodes.max() <= 1 and units == Units():
            self.natural["chance"] = name
        if nodes.max() < 1000 * centre:
            self.natural["size"] = "ratio"
            self.user_lines.append(f"ratio = {name} / {units.size(centre)}")
            self.reference_lines.append(f"ratio = {name} / {centre}")

    def _draw_vector(self):
        kind = self.pick("expanded prior", "multivariate normal", "Dirichlet")
        self.mapping = "p, q: {'w': np.stack([p, q])}"
        if kind == "expanded prior":
            written = self.real(0.0, 1.0) if self.chance(0.5) else self.positive(1.0)
            code = f"{written.code}.expand([2]){self.random.choice(['', '.to_event(1)'])}"
            parts = [written, written]
        elif kind == "multivariate normal":
            units, r = self.units(), self.number(-0.8, 0.8)
            maker = self.random.choice(["dist.MultivariateNormal", "stats.multivariate_normal"])
            matrix = f"{units.scale} ** 2 * np.array([[1, {r}], [{r}, 1]])"
            code = f"{maker}(np.full(2, {units.at(0)}), {matrix})"
            parts = [Written(code, "Family('norm')", units)] * 2
            self.mapping = f"p, q: {{'w': np.stack([p, {r} * p + np.sqrt(1 - ({r}) ** 2) * q])}}"
        else:
            i, j, k = (self.number(0.8, 4) for _ in range(3))
            maker = self.random.choice(["dist.Dirichlet", "stats.dirichlet"])
            code = f"{maker}(np.array([{i}, {j}, {k}]))"
            parts = [
                Written(code, f"Family('beta', {each})")
                for each in (f"{i}, {j} + {k}", f"{j}, {k}")
            ]
            self.mapping = "p, q: {'w': np.stack([p, (1 - p) * q, (1 - p) * (1 - q)])}"
        self.prior["w"], self.parameter_units["w"] = code, parts[0].units
        self.laws = [part.law for part in parts]
        self._standardise("w[0]", "u", parts[0])
        self._standardise("w[1]", "v", parts[1])

    def _draw_design(self):
        """Sets the `variable`, a grid of its values in `designs`, and the line that gives `x`."""
        kind = self.pick(Real=5, Integer=3, Choice=3)
        self.is_count = False
        if kind == "Real" or (kind == "Choice" and self.chance(0.25)):
            units = self.units()
            self.designs = [units.value(x) for x in (0.25, 0.5, 0.8, 1.2, 1.6, 2.0, 2.5)]
            log = ", log=True" if not units.offset and self.chance(0.3) else ""
            limits = f"{self.designs[0]}, {self.designs[-1]}{log}"
            self.variable = f"ly.Real({limits})" if kind == "Real" else f"ly.Choice({self.designs})"
            self._share_line(f"x = (d - {units.at(0)}) / {units.scale}")
            return
        gains = [self.number(0.3, 2.5) for _ in range(4)]
        if kind == "Choice" and self.chance(0.25):
            self.tags.append("labels")
            self.designs = ["north", "east", "south", "west"]
            self.variable = f"ly.Choice({self.designs})"
            self._share_line(f"x = {dict(zip(self.designs, gains, strict=True))}[d]")
            return
        use = self.pick(**{"design as count": 3, "exponent": 2, "index": 1.5, "timestamp": 0.7})
        start = self.random.choice([2020, 1_700_000_000, 10**12])
        low, high, effect = {
            "design as count": (1, 6, "jnp.sqrt(d / 2)"),
            "index": (0, 3, f"jnp.array({gains})[d]"),
            "timestamp": (start + 1, start + 6, f"(d - {start}) / 3"),
            "exponent": self.random.choice([
                (0, 3, "2.5 * 2**-d"), (0, 3, "2**d / 4"), (-2, 1, "2.0**d"),
                (1, 3, "jnp.sqrt(40 * 10**-d)"), (17, 21, "(10**d / 1e19) ** 0.2"),
                (1, 4, "1 + (-1) ** d * d / 5"),
            ]),
        }[use]  # fmt: skip
        self.is_count, self.designs = use == "design as count", list(range(low, high + 1))
        whole = f"ly.Integer({low}, {high})"
        self.variable = whole if kind == "Integer" else f"ly.Choice({self.designs})"
        self._share_line(f"x = {effect}")

    def _draw_outcome(self, name, has_entries):
        arrangement = None
        if has_entries:
            arrangement = self.pick(expanded=2, broadcast=2, masked=8 if self.is_count else 1.5)
        weights = {"real": 6, "truncated": 1.5, "positive": 3.5, "hurdle": 0.5, "share": 1.2}
        weights |= {"count": 3, "large count": 0.5, "category": 1, "angle": 0.4}
        weights |= {"successes": 8 if self.is_count else 2, "answer": 6 if has_entries else 1.5}
        kind = self.pick(**{f"{key} outcome": value for key, value in weights.items()})
        kind, lines = kind.removesuffix(" outcome"), []
        written, limits = self._draw_law(kind, name, lines), ()
        if written.has_tails and kind in ("real", "positive", "count") and self.chance(0.25):
            written, limits = self._censored(written, kind)

        size, code, seen = None, written.code, "True"
        if has_entries:
            most = {"answer": 6, "category": 4}.get(
                kind, 2 if self.is_pair or self.chance(0.7) else 3
            )
            size = self.random.randint(2, most)
        # Arrays of components or of categories have no axis left for entries.
        if arrangement == "broadcast" and "jnp.array" not in code:
            times = [self.number(0.4, 1.4) for _ in range(size)]
            self.user_lines.append(f"x = x * np.array({times})")
            self.entry_lines.append("effect = x")
            own = [f"x = effect * {times}[entry]"]
        else:
            code, own = f"{code}.expand([{size}])" if size else code, []
        if arrangement == "masked":
            bound = "d" if self.is_count else f"{size / 1.93:.4f} * x"
            code, seen = f"{code}.mask(jnp.arange({size}) < {bound})", f"entry < {bound}"
        if size and self.chance(0.4):
            self.tags.append("to_event")
            code += ".to_event(1)"

        self.user_lines += lines
        own += [*lines, f"found.append({written.law} if {seen} else None)"]
        self.entry_lines += [f"for entry in range({size or 1}):", *(f"    {line}" for line in own)]
        self.returned[name] = code
        self.outcomes.append(Outcome(name, written, size, limits))

    def _draw_law(self, kind, name, lines):
        """The distribution of one entry. The lines that define its arguments go into `lines`."""

        def defined(role, expression):
            lines.append(f"{role}_{name} = {expression}")
            return f"{role}_{name}"

        noise, forms = self.number(0.25, 1.2), TWO_PARAMETERS if self.is_pair else ONE_PARAMETER
        if kind == "real" and not self.is_pair and noise < 0.55:
            self.tags.append("precise")  # worth two to four nats, which only a fine grid resolves
            noise = round(noise / 6, 3)
        if self.is_pair and kind == "real" and self.chance(0.4):
            self.tags.append("unknown noise")
            noise, forms = defined("noise", f"{noise} * 2 ** jnp.tanh(v)"), ONE_PARAMETER
        signal = self.random.choice(forms)
        if kind in ("real", "angle"):
            mean = defined("mean", signal)
            if kind == "real":
                return self.real(mean, noise)
            return Written(
                f"dist.VonMises({mean}, {5 * noise:.2f})", f"Angle({mean}, {5 * noise:.2f})"
            )
        bounded = f"2 * jnp.tanh(({signal}) / 2)"
        if kind == "truncated":
            return self.truncated(defined("mean", bounded), self.number(0.7, 1.2))
        if kind == "share":
            chance = defined("chance", f"0.5 + 0.2 * {bounded}")
            return self.share(chance, self.number(10, 25))
        if kind == "large count":
            base = f"1e{self.random.choice([4, 6, 8])}"
            mean = defined("mean", f"{base} + 2 * {base} ** 0.5 * {bounded}")
            return Written(
                f"dist.Poisson({mean})", f"Family('poisson', {mean})", Units(), True, True
            )

        signal = signal if self.has_light_tails else bounded
        is_natural = "size" in self.natural and self.chance(0.7)
        if kind in ("positive", "hurdle", "count"):
            size = "ratio * x" if is_natural else f"jnp.exp(0.5 * ({signal}))"
            if kind == "count":
                return self.count(defined("mean", f"{self.number(1, 12)} * {size}"))
            return getattr(self, kind)(defined("size", size))
        chance = "-jnp.expm1(-0.6 * ratio * x)" if is_natural else f"1 / (1 + jnp.exp(-({signal})))"
        if "chance" in self.natural and self.chance(0.7):
            chance = "a ** d" if self.is_count and "broadcast" not in self.tags else "a ** x"
        chance = defined("chance", chance)
        if kind == "successes":
            trials = "d" if self.is_count else self.random.choice([3, 10, 25, 200])
            return self.successes(chance, trials)
        return getattr(self, kind)(chance)

    def _censored(self, written, kind):
        low, high = {
            "real": (self.number(-1.5, 0), self.number(0.5, 2)),
            "positive": (self.number(0.3, 0.8), self.number(1.2, 3)),
            "count": (self.random.randint(1, 3), self.random.randint(5, 12)),
        }[kind]
        sides = self.pick("Censored low", "Censored high", "Censored low and high")
        stated, limits = "", []
        for side, limit, absent in ("low", low, "-np.inf"), ("high", high, "np.inf"):
            stated += f", {side}={written.units.value(limit)}" if side in sides else ""
            limits.append(limit if side in sides else absent)
        code = f"ly.Censored({written.code}{stated})"
        law = f"Censored({written.law}, {limits[0]}, {limits[1]})"
        return written._replace(code=code, law=law, has_tails=False), tuple(limits)


def _dict(entries):
    return "{" + ", ".join(f"'{name}': {code}" for name, code in entries.items()) + "}"


def _body(lines):
    return "\n".join(f"    {line}" for line in lines)
