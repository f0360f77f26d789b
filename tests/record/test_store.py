"""The study file: resuming, ids, edits of the model, and files that are not ours."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pytest

import lindley as ly
from tests import exact
from tests.models import assert_moments, death, linear_gaussian

COUNTS = [41, 36, 44]


@pytest.mark.parametrize(
    "options", [{}, {"surrogate": "neural", "budget": 1000}], ids=["exact", "neural"]
)
def test_resuming_and_looking_change_nothing(tmp_path, options):
    straight, path = ly.Study(death(), seed=7, **options), tmp_path / "study.db"
    ly.Study(death(), path, seed=7, **options)
    for count in COUNTS:
        design = straight.ask()
        straight.tell(design, count)
        looked_at = ly.Study(death(), path, **options)
        looked_at.eig({"time": 2.0})
        looked_at.posterior.sample(10)
        assert looked_at.ask() == looked_at.ask() == design
        ly.Study(death(), path, **options).tell(design, count)
    resumed = ly.Study(death(), path, **options)
    assert resumed.posterior.mean() == straight.posterior.mean()
    assert resumed.plan() == straight.plan()
    assert resumed.observations.equals(straight.observations)


def scaled(gain, calls):
    def simulator(theta, d, rng):
        calls.append(d)
        if calls[0] == "interrupt" and len(calls) > 900:
            raise KeyboardInterrupt
        return rng.normal(gain * theta * d)

    return ly.Model({"theta": dist.Normal()}, {"d": ly.Real(0, 1)}, simulator=simulator)


@pytest.mark.slow
def test_runs_are_reused_until_the_simulator_changes(tmp_path):
    path, calls = tmp_path / "study.db", []
    ly.Study(scaled(2, calls), path, budget=4000).tell({"d": 1}, 3.0)
    calls.clear()
    assert ly.Study(scaled(2, calls), path, budget=4000).posterior.mean()["theta"] > 1
    assert len(calls) == 32  # the replay that shows it unchanged
    edited = ly.Study(scaled(-2, calls), path, budget=4000)
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        assert edited.posterior.mean()["theta"] == pytest.approx(-1.2, abs=0.11)


def test_an_interrupted_tell_keeps_the_observation(tmp_path):
    path = tmp_path / "study.db"
    with pytest.raises(KeyboardInterrupt):
        ly.Study(scaled(2, ["interrupt"]), path, budget=1000).tell({"d": 1}, 3.0)
    fresh, calls = ly.Study(scaled(2, []), budget=1000), []
    fresh.tell({"d": 1}, 3.0)
    assert ly.Study(scaled(2, calls), path, budget=1000).posterior.mean() == fresh.posterior.mean()
    # The replay; the runs that were not finished, of which
    # the first 899 held eight that only tried the seed; and the probes.
    assert len(calls) == 24 + (1000 - 56 - (899 - 8)) + 8


def test_an_edited_likelihood_is_noticed(tmp_path):
    ly.Study(linear_gaussian(), tmp_path / "study.db").tell({"d": 1}, 2.0)
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        posterior = ly.Study(linear_gaussian(noise=2.0), tmp_path / "study.db").posterior
    assert_moments(posterior, "theta", 0.4, 0.8**0.5)


def test_an_id_makes_telling_twice_harmless():
    study = ly.Study(death())
    assert [study.tell({"time": 1}, 41, id=2), study.tell({"time": 1.0}, 41.0, id=2)] == [2, 2]
    assert [study.tell({"time": 1}, 41), study.tell({"time": 1}, 41, id="2")] == [3, "2"]
    with pytest.raises(ly.OutcomeError, match="already"):
        study.tell({"time": 1}, 40, id=2)
    assert study.observations["id"].tolist() == [2, 3, "2"]


def test_simultaneous_tells_are_each_stored_once(tmp_path):
    def tell(count):
        return ly.Study(death(), tmp_path / "study.db").tell({"time": 1.0}, count)

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(tell, range(35, 43)))
    study = ly.Study(death(), tmp_path / "study.db")
    assert (
        dict(zip(ids, range(35, 43), strict=True))
        == study.observations.set_index("id")["y"].to_dict()
    )
    answer = exact.moments(*exact.death_posterior([1.0] * 8, range(35, 43)))
    assert_moments(study.posterior, "rate", *answer)


def test_a_file_of_the_first_format_opens(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-1.db", tmp_path)
    study = ly.Study(death(), path)
    assert study.observations.to_dict("list") == {
        "id": [1, "b"],
        "time": [1.25, 0.5],
        "y": [41, 26],
    }
    assert_moments(
        study.posterior, "rate", *exact.moments(*exact.death_posterior([1.25, 0.5], [41, 26]))
    )


def test_a_file_of_the_first_format_grows_into_the_second(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-1.db", tmp_path)
    ly.Study(death(), path).amend("b", ly.Above(20))
    assert ly.Study(death(), path).observations["y"].tolist() == [41, ">20"]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_file_of_the_second_format_opens(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-2.db", tmp_path)
    study = ly.Study(death(), path)
    assert study.observations.to_dict("list") == {"id": [1, 3], "time": [1.25, 2], "y": [41, ">45"]}
    assert study.pending.to_dict("list") == {"id": [4], "time": [3]}


def newer(path):
    ly.Study(death(), path)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


def foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE pets (name)")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (newer, "Upgrade"),
        (foreign, "another program"),
        (lambda path: path.write_text("time,y\n1.3,41\n" * 50), "not a database"),
        (lambda path: ly.Study(death(), path, seed=5), "began with seed=5"),
    ],
)
def test_other_files_are_refused_and_left_untouched(tmp_path, make, message):
    path = tmp_path / "study.db"
    make(path)
    before = path.read_bytes()
    with pytest.raises(ly.StoreError, match=message):
        ly.Study(death(), path, seed=1)
    assert path.read_bytes() == before


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ly.StoreError, match="folder"):
        ly.Study(death(), tmp_path / "nowhere" / "study.db")


def test_labels_and_arrays_survive_the_file(tmp_path):
    model = ly.Model(
        {"theta": dist.Normal()},
        {"pair": ly.Choice([(1, 0), (0, 2)]), "t": ly.Schedule(2, 0, 1)},
        likelihood=lambda theta, pair, t: {"v": dist.Normal(theta * np.array(pair) + t, 1.0)},
    )
    ly.Study(model, tmp_path / "study.db").tell({"pair": (0, 2), "t": [0, 1]}, {"v": [0.0, 3.0]})
    study = ly.Study(model, tmp_path / "study.db")
    assert list(study.observations) == ["id", "pair", "t[0]", "t[1]", "v[0]", "v[1]"]
    assert_moments(study.posterior, "theta", 0.8, 0.2**0.5)


def test_a_choice_that_the_record_needs_cannot_be_dropped(tmp_path):
    def model(values):
        return ly.Model(
            {"a": dist.Normal()},
            {"k": ly.Choice(values)},
            likelihood=lambda a, k: dist.Normal(a * [1, 2, 10][k]),
        )

    ly.Study(model([0, 1, 2]), tmp_path / "study.db").tell({"k": 2}, 10)
    refused = pytest.raises(ly.DesignError, match="Add it to the Choice")
    with pytest.warns(ly.LindleyWarning, match="model-changed"), refused:
        ly.Study(model([0, 1]), tmp_path / "study.db").ask()


def test_a_small_edit_of_a_rare_event_is_noticed(tmp_path):
    def model(share):
        return ly.Model(
            {"a": dist.Uniform()},
            {"d": ly.Real(0, 1)},
            simulator=lambda a, d, rng: rng.random() < share * a * d,
        )

    ly.Study(model(0.1), tmp_path / "study.db", budget=1000).ask()
    assert ly.Study(model(0.1), tmp_path / "study.db", budget=1000).check() == []
    with pytest.warns(ly.LindleyWarning, match="model-changed"):
        ly.Study(model(0.2), tmp_path / "study.db", budget=1000).ask()


@pytest.mark.parametrize("content", [b"", b"S", b"\n"])
def test_an_emptied_file_is_not_taken_for_a_new_study(tmp_path, content):
    (path := tmp_path / "study.db").write_bytes(content)
    with pytest.raises(ly.StoreError, match="delete it to begin"):
        ly.Study(death(), path)
    assert path.read_bytes() == content
    path.unlink()
    ly.Study(death(), path)
    assert [each.name for each in tmp_path.iterdir()] == ["study.db"]


def test_a_file_whose_making_was_cut_short_is_finished(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("lindley.record.store._SCHEMA", ["CREATE TABLE half (way)", "interrupted"])
        with pytest.raises(ly.StoreError):
            ly.Study(death(), path := tmp_path / "study.db")
    assert path.read_bytes() == b""
    assert ly.Study(death(), path).start({"time": 1}) == 1


def test_a_design_out_of_range_has_a_finding_until_it_is_corrected():
    def codes():
        return [finding.code for finding in study.check()]

    study = ly.Study(death())
    study.tell({"time": 4 + 1e-12}, 50, "end")
    with pytest.warns(ly.LindleyWarning, match="design-out-of-range.*time=130, and the range is"):
        study.tell({"time": 130}, 50, "slip")
    study.tell({"time": 130}, 50, "slip")  # nothing is stored, so nothing is said
    assert study.observations["time"].tolist()[1:] == [130]
    assert codes() == ["design-out-of-range"]
    study.amend("slip", 43, design={"time": 1.3})
    assert codes() == []
    with pytest.warns(ly.LindleyWarning, match="design-out-of-range"):
        study.amend("end", 50, design={"time": 40})
    study.retract("end")
    assert codes() == []


def test_a_design_told_as_it_was_printed_ends_its_experiment():
    study = ly.Study(death())
    first, second = study.start({"time": 1.2861934567}), study.start({"time": 1.28619})
    assert study.tell({"time": 1.28618}, 41) not in (first, second)
    assert [study.tell({"time": 1.28619}, 41) for _ in range(2)] == [second, first]
    assert study.pending.empty


def test_a_failure_does_not_swallow_the_number_beside_it():
    model = ly.Model(
        {"a": dist.Normal()},
        {"d": ly.Real(0, 1)},
        likelihood=lambda a: {"u": dist.Normal(a), "v": dist.Normal(a)},
    )
    with pytest.raises(ly.OutcomeError, match="Mark that part as missing"):
        ly.Study(model).tell({"d": 1}, {"u": ly.Failed, "v": 6.0})
