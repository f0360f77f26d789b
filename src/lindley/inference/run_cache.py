"""A study's simulator runs, kept so that none is paid for twice."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from lindley.arrays import Array
from lindley.belief.particles import Belief
from lindley.diagnostics import noise
from lindley.diagnostics.simulator import crash_findings
from lindley.digests import digest
from lindley.errors import SimulatorError, StoreError
from lindley.inference import allocation
from lindley.inference.edits import EditWatch, simulator_functions
from lindley.inference.notices import MODEL_CHANGED, Notices
from lindley.inference.run_storage import Origin, PartialBatch, StoredBatches
from lindley.model.model import Model
from lindley.record.store import Store
from lindley.seeds import stream
from lindley.simulation.drivers import Batch
from lindley.simulation.runner import PILOT, SECOND_PILOT, describe_inputs, run, run_from
from lindley.simulation.runs import Inputs, Runs
from lindley.simulation.source import Source, source_of
from lindley.surrogates.ensemble import REPLICATE_SPACING

logger = logging.getLogger("lindley")

_SOURCE = "simulator"  # the name of the note that describes it
_REPEATED = 4  # runs that a new study makes twice, to see that the simulator heeds its seed
_REPLAYED_PILOT, _REPLAYED_CRASHES = 24, 16
_FEW_OUTCOMES = 8  # distinct ones in the pilot, below which an edit seldom changes a given run
_WIDE_SHARE = 0.05  # of each batch; of 20,000 runs, that shows an edit that changes one in 200
_REGION_POINTS = 1024  # at which the constraint is compared
_MOST_DISTANCE = 0.25  # between the distribution functions of two batches that serve one purpose
_SIGNIFICANCE = 1e-3  # so that small batches seldom differ by chance


class RunCache:
    """Makes batches of runs and keeps them, each under the purpose that it was made for.

    A purpose names a step of the study and the record up to it. Whoever repeats the step, as after
    an upgrade or with other options, is given the same runs, and more only if they ask for more.
    The arguments are those of `Backend`.
    """

    def __init__(
        self,
        model: Model,
        seed: int,
        store: Store | None,
        fixed_designs: Array | None,
        notices: Notices,
        edits: EditWatch,
    ) -> None:
        self._whole, self.model = model, model.path(1) if model.process else model
        self._seed, self._notices, self._edits = seed, notices, edits
        self._fixed_designs = None if model.process else fixed_designs  # its pilot spans all times
        self._is_study, self._store = store is not None, store if store and store.path else None
        self._batches = StoredBatches(None, seed)
        self._code = ""  # the digest of the simulator, once `verify` has worked it out
        self._has_checked_noise, self._heeds_seed = False, True
        self._joined: tuple[list[Origin], Runs] | None = None  # the latest that `stored` gave

    def verify(self) -> int:
        """Load the stored runs, and return their generation.

        They go, with the whole cache, if the simulator has changed.
        """
        if self._code or not self._store:
            return self._batches.generation
        self._batches, source = StoredBatches(self._store, self._seed), self._source()
        note = self._store.notes(_SOURCE).get("")
        then = Source(*json.loads(note)) if note else None
        with self._before_storing(), self._edits.running_model():
            if self._batches and not self._matches(then, source):
                is_edited = self._is_reproducible(PILOT)
                self._store.forget()
                self._batches = StoredBatches(self._store, self._seed)
                self._notices.add(MODEL_CHANGED if is_edited else noise.irreproducible(self.model))
        if note != json.dumps(source):
            with suppress(StoreError):  # a study that cannot be written to can still be read
                self._store.note(_SOURCE, json.dumps(source))
        self._code = source.code
        return self._batches.generation

    def still_match(self, is_thorough: bool) -> bool:
        """Replay a share of all runs, or only a few, and say whether they give their outcomes."""
        if not self._batches or not (is_thorough or self._heeds_seed):
            return True
        if is_thorough:
            return self._matches(None, self._source())
        with self._before_storing():
            if self._few_repeat():
                return True
            # A mismatch shows no edit if the simulator never repeats itself.
            self._heeds_seed = self._is_reproducible(PILOT)
        return not self._heeds_seed

    def pilot(self) -> Runs:
        """Return the first few runs, which show the outcome's layout and a broken simulator."""
        if runs := self.stored(["pilot"]):
            return runs
        with self._before_storing(), self._edits.running_model():
            runs = self.extend(None, "pilot", self._pilot_inputs())[0]
            can_tell = self._is_study and not runs.crashed[:_REPEATED].all()
            if can_tell and not self._notices.findings and not self._is_reproducible(_REPEATED):
                self._heeds_seed = False
                self._notices.add(noise.irreproducible(self.model))
        return runs

    def stored(self, purposes: Sequence[str]) -> Runs | None:
        """Return the runs for all these purposes in turn, or None if any has none."""
        self.verify()
        if not {each.purpose for each in self._batches}.issuperset(purposes):
            self._batches.refresh()  # another process may have made them
        found = [[each for each in self._batches if each.purpose == name] for name in purposes]
        if not (found and all(found)):
            return None
        if len(origins := [origin for each in found for origin in each]) == 1:
            return self._batches[origins[0]]
        # A round asks for the same runs many times, and joining them copies them all.
        if self._joined is None or self._joined[0] != origins:
            self._joined = origins, Runs.joined([self._batches[each] for each in origins])
        return self._joined[1]

    def extend(
        self, earlier: Runs | None, purpose: str, inputs: Inputs, seed: int | None = None
    ) -> tuple[Runs, str]:
        """Return `earlier` followed by runs for this purpose, and the name that those have.

        Stored runs count towards the number asked for, and the last inputs make up the rest.
        """
        parameters, designs = inputs
        # Other options may have moved the posterior away from the runs that were made for it.
        while (found := self.stored([purpose])) and not _are_alike(found.parameters, parameters):
            purpose += " again"
        if not found and (unlabelled := self._unlabelled_like(len(earlier or ()), inputs)):
            purpose, found = unlabelled, self.stored([unlabelled])
        known, count = [each for each in (earlier, found) if each], len(designs)
        if found:  # replicates must keep their places in the batches that follow
            count = max(count - len(found), 0) // REPLICATE_SPACING * REPLICATE_SPACING
        if count:
            seed, position = self._seed if seed is None else seed, sum(map(len, known))
            inputs = allocation.with_replicates(position, parameters[-count:], designs[-count:])
            origin = Origin(purpose, len(found or ()), seed, position)
            known.append(self._run(origin, inputs, known[0] if known else None))
        return Runs.joined(known), purpose

    def add_probes(self, purpose: str, belief: Belief, designs: Array) -> None:
        """Store a few runs at the posterior and across `designs`, for `verify` to replay."""
        if self._store and not self.stored([purpose := f"probe {purpose}"]):
            count = allocation.PROBE_RUNS
            rows = np.linspace(len(designs) - 1, 0, count).round().astype(int)
            inputs = belief.sample_values(stream(self._seed, purpose), count), designs[rows]
            self._run(Origin(purpose, 0, self._seed, PILOT), inputs, None)

    def check_noise(self) -> None:
        """Look for noise in pairs of runs with equal inputs, and make more while in doubt."""
        if self._has_checked_noise:
            return
        runs, rng = self.pilot(), stream(self._seed, "twins")
        for _ in range(noise.ENOUGH_REPLICATES // _REPEATED):
            if noise.shows_noise(runs) and not noise.coarsely_rounded(runs).any():
                break
            inputs = (np.repeat(each, 2, axis=0) for each in self.prior_inputs(rng, _REPEATED))
            runs = run(self.model, next(inputs), next(inputs), self._seed, runs)
        noise.check_precision(runs)
        self._has_checked_noise = True
        for finding in noise.noise_findings(self.model, runs, fits_badly=False):
            self._notices.add(finding)

    def prior_inputs(self, rng: np.random.Generator, count: int) -> Inputs:
        """Draw parameters from the prior, and designs from the space or from the fixed ones."""
        if (fixed := self._fixed_designs) is None:
            designs = allocation.space_filling(rng, self.model.feasible, count)
        else:
            designs = rng.permutation(np.resize(rng.permutation(fixed), (count, fixed.shape[1])))
        return self.model.prior.draw(rng, count).values, designs

    def _run(self, origin: Origin, inputs: Inputs, like: Runs | None) -> Runs:
        logger.info("Running the simulator %s times", f"{len(inputs[1]):,}")
        finished = PartialBatch(self._store, origin, inputs, self._code) if self._store else None
        # Before a whole pilot is stored, nothing else would notice a change of the data.
        if finished and not (
            self._batches or (0 in finished and self._repeats(origin, finished[0], 1))
        ):
            finished.clear()
        model, layout = self._simulated(inputs[1]), like.layout if like else None
        runs = run_from(model, Batch.of(*inputs, origin.seed, origin.position), layout, finished)
        self._batches.add(origin, runs)
        if runs.crashed.any():
            row = int(runs.crashed.argmax())
            example = f"{runs.errors[row]} at {describe_inputs(model, runs, row)}"
            text = "%d of %d runs are left out after errors such as %s"
            logger.warning(text, runs.crashed.sum(), len(runs), example)
        return runs

    def _matches(self, then: Source | None, now: Source) -> bool:
        """Say whether the stored runs could have come from the present model.

        New code settles the matter. Otherwise a few runs are replayed, since the simulator may
        read files or call libraries. A change in the data that it holds calls for a wider replay,
        as that may be harmless: a path, or the time at which the program began.
        """
        (_, pilot), *others = self._batches.items()
        wanted = allocation.with_replicates(0, *self._pilot_inputs())
        pairs = zip((pilot.parameters, pilot.designs), wanted, strict=True)
        if not all(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0) for a, b in pairs):
            return False
        if then and then.code.split()[0] != now.code.split()[0]:  # another Python's bytecode
            then = None
        if then and then.code != now.code:
            return False
        is_coarse = len(np.unique(np.nan_to_num(pilot.outcomes), axis=0)) < _FEW_OUTCOMES
        if not self._few_repeat() or (
            is_coarse and others and not self._repeats(*others[0], SECOND_PILOT)
        ):
            return False
        crashed = max(others, key=lambda each: each[1].crashed.sum(), default=None)
        if crashed and self._no_longer_crashes(*crashed):
            return False
        # What the replay itself has just changed, such as a count of calls, is no input.
        steady = now.values.items() & self._source().values.items()
        if then and steady <= then.values.items():
            return True
        return all(
            self._repeats(origin, runs, max(PILOT, int(_WIDE_SHARE * len(runs))))
            for origin, runs in self._batches.items()
        )

    def _few_repeat(self) -> bool:
        """Replay the start of the pilot, and the latest runs that probe the posterior."""
        pilot, *others = self._batches.items()
        probes = [each for each in others if each[0].purpose.startswith("probe")]
        return all(self._repeats(*each, _REPLAYED_PILOT) for each in [pilot, *probes[-1:]])

    def _repeats(self, origin: Origin, runs: Runs, count: int) -> bool:
        """Say whether so many runs of a batch give the outcomes that they did."""
        if self.model.vectorized or self.model.members:
            # The size of a call shapes its draws, and only a stream's first two calls are short.
            ends = [end - origin.position for end in (PILOT, PILOT + SECOND_PILOT)]
            count = max(ends[0] if count <= ends[0] else ends[1], 0)
        then = runs.take(slice(count))
        return bool(then.crashed.all()) or self._replayed(origin, then, 0).agrees_with(then)

    def _no_longer_crashes(self, origin: Origin, runs: Runs) -> bool:
        """Say whether crashes that depended on the inputs have stopped. Others may be chance."""
        if not runs.crashed.any() or not crash_findings(self._simulated(runs.designs), runs):
            return False
        rows = np.flatnonzero(runs.crashed)[:_REPLAYED_CRASHES].tolist()
        replays = (self._replayed(origin, runs.take(slice(row, row + 1)), row) for row in rows)
        with suppress(SimulatorError):  # which a lone run raises if it crashes again
            return not any(each.crashed[0] for each in replays)
        return False

    def _replayed(self, origin: Origin, then: Runs, start: int) -> Runs:
        batch = Batch.of(then.parameters, then.designs, origin.seed, origin.position + start)
        return run_from(self._simulated(then.designs), batch)

    def _unlabelled_like(self, position: int, inputs: Inputs) -> str | None:
        """Find the batch that an earlier release made next, if its inputs are like these."""
        for origin, runs in self._batches.items():
            if origin.purpose.startswith("unlabelled") and origin.position == position:
                stored = np.hstack([runs.parameters, runs.designs])
                return origin.purpose if _are_alike(stored, np.hstack(inputs)) else None
        return None

    def _source(self) -> Source:
        """Describe the simulator's code and data, and the region of designs that runs cover."""
        model = self._whole
        code, values = source_of(*simulator_functions(model))
        points = stream(0, "region").random((_REGION_POINTS, model.space.size))
        drawn = "" if model.simulator else model.likelihood_digest()
        return Source(f"{code} {digest(model.feasible.allows(points), drawn)}", values)

    def _simulated(self, designs: Array) -> Model:
        """Return the model to run. A process is simulated at all its times at once."""
        is_path = self._whole.process and designs.shape[1] > 1
        return self._whole.path(designs.shape[1]) if is_path else self.model

    @contextmanager
    def _before_storing(self) -> Iterator[None]:
        """Add to an error of the pilot or the replay that no observation has been stored."""
        try:
            yield
        except SimulatorError as error:
            if not self._is_study:
                raise
            message = f"{error} No new observation has been stored."
            raise SimulatorError(message) from error.__cause__

    def _is_reproducible(self, count: int) -> bool:
        parameters, designs = (each[:count] for each in self._pilot_inputs())
        first, second = (run(self.model, parameters, designs, self._seed) for _ in range(2))
        return first.agrees_with(second)

    def _pilot_inputs(self) -> Inputs:
        return self.prior_inputs(stream(self._seed, "pilot"), PILOT)


def _are_alike(first: Array, second: Array) -> bool:
    """Say whether no column is plainly spread differently, by the Kolmogorov-Smirnov test."""
    from scipy import stats  # slow to import, and needed only when runs are used again

    test = stats.ks_2samp(first, second, method="asymp")
    return not ((test.statistic > _MOST_DISTANCE) & (test.pvalue < _SIGNIFICANCE)).any()
