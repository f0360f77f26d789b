"""Put a case's questions to Lindley, through its public calls and with its default settings."""

import time
import traceback
import warnings
from contextlib import contextmanager

import numpy as np

import lindley as ly
from tests.generated.cases import case
from tests.generated.grammar import IMPORTS

EIG_TOLERANCE, STATED_ERRORS = 0.03, 4  # an EIG must be within these nats or these errors
MEAN_TOLERANCE = 0.1  # standard deviations
SD_TOLERANCE = 0.1  # as a share of the sd
REGRET_TOLERANCE = 2 * EIG_TOLERANCE  # two designs may each be misjudged by the tolerance


def judge(number):
    """The verdict on a model with its reasons, as JSON values."""
    start = time.process_time()
    trial = Trial(case(number))
    trial.seconds["brute force"] = time.process_time() - start
    return trial.run()


class Trial:
    def __init__(self, case):
        self.case, self.misses, self.seconds, self.stage = case, [], {}, None

    def run(self):
        verdict, reasons = "right", []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")  # a warning neither excuses nor spoils an answer
            try:
                self._question()
            except ly.LindleyError as error:
                verdict, reasons = "refused", [f"{self.stage}: {type(error).__name__}: {error}"]
            except Exception:
                verdict, reasons = "crashed", [f"{self.stage}: {traceback.format_exc(limit=-4)}"]
        return {
            "number": self.case.number,
            # A later refusal does not take back a wrong answer.
            "verdict": "missed" if self.misses else verdict,
            "reasons": self.misses + reasons,
            "warnings": sorted({str(each.message) for each in caught}),
            "tags": self.case.tags,
            "seconds": {stage: round(spent, 3) for stage, spent in self.seconds.items()},
        }

    @contextmanager
    def _timed(self, stage):
        self.stage, start = stage, time.process_time()
        try:
            yield
        finally:
            self.seconds[stage] = time.process_time() - start

    def _question(self):
        case, names = self.case, {"__name__": "generated"}
        with self._timed("model"):
            exec(IMPORTS + case.draft.program, names)
            study = ly.Study(names["model"])
        with self._timed("eig"):
            self._check_eig(study, case.design, case.eig)
        if case.later_eig is None:
            self._check_ask(study)
        with self._timed("tell"):
            for design, outcome in case.told:
                study.tell({"d": design}, eval(outcome, names))
        with self._timed("posterior"):
            self._check_posterior(study.posterior)
        if case.later_eig is not None:
            with self._timed("later eig"):
                self._check_eig(study, case.later_design, case.later_eig)
            self._check_ask(study)

    def _check_eig(self, study, design, right):
        found = study.eig({"d": design})
        error = abs(found.value - right)
        if not (error <= EIG_TOLERANCE or error <= STATED_ERRORS * found.stderr < np.inf):
            self.misses.append(
                f"{self.stage}: {found.value:.3f} ± {found.stderr:.3f} by {found.method}, "
                f"but it is {right:.3f}"
            )

    def _check_posterior(self, posterior):
        means, sds = posterior.mean(), posterior.std()
        for name, right in self.case.posterior.items():
            offset, scale = self.case.draft.parameter_units[name]
            found = (np.asarray(means[name]) - offset) / scale, np.asarray(sds[name]) / scale
            of_mean, of_sd = self.case.brute.errors(name, found, right)
            if not (np.all(of_mean <= MEAN_TOLERANCE) and np.all(of_sd <= SD_TOLERANCE)):
                got, wanted = ("{} ± {}".format(*np.round(each, 4)) for each in (found, right))
                self.misses.append(f"posterior: standardised {name} is {wanted}, not {got}")

    def _check_ask(self, study):
        case = self.case
        if case.best_eig is None:
            return
        with self._timed("ask"):
            design = study.ask()["d"]
        designs, is_real = case.draft.designs, case.draft.variable.startswith("ly.Real")
        if not (designs[0] <= design <= designs[-1] if is_real else design in designs):
            self.misses.append(f"ask: {design!r} is not a value of {case.draft.variable}")
            return
        with np.errstate(all="ignore"):
            worth, doubt = case.brute.eig(design, case.known_when_asking)
        if not case.best_eig - worth <= REGRET_TOLERANCE + doubt < np.inf:
            self.misses.append(
                f"ask: {design!r} is worth {worth:.3f}, the best {case.best_eig:.3f}"
            )
