"""From a number to a model, the questions to put about it, and their right answers."""

import random

import numpy as np

from tests.generated.brute_force import BruteForce, Reading, Unsettled
from tests.generated.grammar import IMPORTS, Draft

LEAST_EIG, MOST_EIG = 0.02, 4.0  # nats
MAX_ATTEMPTS = 100  # most first attempts succeed
LATER_SHARE = 0.25  # of models, whose EIG is also asked under the posterior
ASKING_SHARE = 0.1  # of models, whose best design is asked


def case(number):
    """The first model of this number's sequence for which the brute force settles every answer."""
    for attempt in range(MAX_ATTEMPTS):
        try:
            # Grids reach into tails where densities underflow, and a NaN never counts as settled.
            with np.errstate(all="ignore"):
                return Case(number, attempt)
        except Unsettled:
            continue
    raise Unsettled(f"None of the models drawn for number {number} could be settled.")


class Case:
    """A model with a record. Nothing here imports Lindley, NumPyro or JAX.

    Attributes:
        design, eig: A design, and its EIG under the prior.
        told: Designs with their outcomes, each written as the user's code.
        posterior: The means and sds given those, by name and in standardised units.
        later_design, later_eig: A design and its EIG under the posterior, or None for both.
        best_eig: The greatest EIG on a grid of designs, or None. It is under the posterior where
            there is a `later_eig`, and otherwise under the prior.
    """

    def __init__(self, number, attempt):
        # The questions depend on the number alone, or redrawing would favour the easier ones.
        questions = random.Random(f"questions {number}")
        is_later, is_asking = questions.random() < LATER_SHARE, questions.random() < ASKING_SHARE
        self.number, self.attempt = number, attempt
        self.draft = draft = Draft(random.Random(f"model {number} {attempt}"))
        self.brute = brute = BruteForce(draft.reference)

        self.design = draft.random.choice(draft.designs)
        self.eig = brute.settled_eig(self.design)
        if not LEAST_EIG <= self.eig <= MOST_EIG:
            raise Unsettled("The information is not moderate.")

        rng = np.random.default_rng([number, attempt])
        self.truth = np.array([prior.draw(rng, 1)[0] for prior in brute.priors], float)
        self.readings, self.told = [], []
        for _ in range(questions.randint(1, 4)):
            self._observe(draft.random.choice(draft.designs), rng)
        self.posterior = brute.posterior(self.readings)

        self.later_design = self.later_eig = self.best_eig = None
        self.known_when_asking = self.readings if is_later else []
        if is_later:
            self.later_design = draft.random.choice(draft.designs)
            self.later_eig = brute.settled_eig(self.later_design, self.readings)
        if is_asking:
            known = self.known_when_asking
            self.best_eig = max(brute.settled_eig(each, known) for each in draft.designs)

    def _observe(self, design, rng):
        laws, parts = enumerate(self.brute.laws_at(self.truth, design)), {}
        for outcome in self.draft.outcomes:
            entries = [
                self._entry(outcome, design, *next(laws), rng) for _ in range(outcome.size or 1)
            ]
            parts[outcome.name] = f"[{', '.join(entries)}]" if outcome.size else entries[0]
        both = ", ".join(f"'{name}': {text}" for name, text in parts.items())
        self.told.append((design, f"{{{both}}}" if len(parts) > 1 else parts["y"]))

    def _entry(self, outcome, design, index, law, rng):
        """Simulate one entry, note what it says, and return it as the user would write it."""
        written, chance = outcome.written, self.draft.chance
        if law is None:
            # A masked entry says nothing, so it is left out or holds any value that is possible.
            first = self.brute.laws_at(self.truth, design)[0]
            return "None" if chance(0.5) else _text(first.draw(rng, 1).item(), written)
        if index > 0 and chance(0.12):
            self.draft.tags.append("told None")
            return "None"
        value, limit = law.draw(rng, 2).ravel().tolist()
        relation, shown = "=", "="
        if written.has_tails and value != limit and chance(0.12):
            shown = relation = "<" if value < limit else ">"
            value = limit
        elif value in outcome.limits and chance(0.5):
            shown = "<" if value == outcome.limits[0] else ">"  # this means a reading at the limit
        self.readings.append(Reading(design, index, relation, value))
        if shown == "=":
            return _text(value, written)
        self.draft.tags.append("told beyond")
        return f"ly.{'Below' if shown == '<' else 'Above'}({_text(value, written)})"

    def __str__(self):
        """A program that reproduces the case, with the right answers as comments."""
        lines = [f"# Model {self.number}: {', '.join(self.tags)}", IMPORTS, self.draft.program]
        lines += [
            "study = ly.Study(model)",
            f"study.eig({{'d': {self.design!r}}})  # {self.eig:.3f}",
        ]
        asking = [] if self.best_eig is None else [f"study.ask()  # worth {self.best_eig:.3f}"]
        lines += asking if self.later_eig is None else []
        lines += [f"study.tell({{'d': {design!r}}}, {outcome})" for design, outcome in self.told]
        for name, (mean, sd) in self.posterior.items():
            units = self.draft.parameter_units[name]
            right = f"{units.value(mean).tolist()} with sd {(units.scale * sd).tolist()}"
            lines.append(f"study.posterior.mean()['{name}']  # {right}")
        if self.later_eig is not None:
            lines += [f"study.eig({{'d': {self.later_design!r}}})  # {self.later_eig:.3f}", *asking]
        lines.append("\n# The brute force read this, in standardised units:")
        return "\n".join(lines + [f"# {line}" for line in self.draft.reference.splitlines()])

    @property
    def tags(self):
        return list(dict.fromkeys(self.draft.tags))


def _text(value, written):
    return repr(int(value) if written.is_whole else written.units.value(value))
