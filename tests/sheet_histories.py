"""Seeded histories of a laboratory's sheets, checked against a plain model of the record.

The model knows each experiment as an object, and shares no code with the library: it reads and
writes its own files, and the record should hold each experiment once, as it was last imported.
The real commands run in this process. Only the statistics are replaced, because a posterior has
no bearing on which rows are stored.
"""

import csv
import datetime
import io
import json
import random
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import numpyro.distributions as dist
import openpyxl
import xlsxwriter

import lindley as ly
from lindley import cli
from lindley.cli.folder import Folder
from lindley.planning import planner
from lindley.report.contents import Reasons
from lindley.study import loop, report_data


@cache
def model():
    return ly.Model(
        {"slope": dist.Normal()},
        {"dose": ly.Real(0, 4)},
        likelihood=lambda slope, dose: {"y": dist.Normal(slope * dose), "z": dist.Normal(slope)},
    )


class NoInference:
    """Accepts every observation, and draws a different posterior each time."""

    rng = np.random.default_rng(0)

    def __init__(self, model, options, store):
        self.backend = SimpleNamespace(layout=lambda: model.outcomes)

    def is_outdated(self, probes):
        return False

    def catch_up(self, *_):
        pass

    validate = validate_correction = catch_up

    def posterior(self):
        return SimpleNamespace(sample=lambda count: {"slope": self.rng.normal(size=count)})


@contextmanager
def without_statistics(next_dose):
    """The commands, on `model()`, with designs from `next_dose` and no posterior."""
    summary = {"position": 0, "observations": [], "pending": [], "findings": []}
    patches = [
        (Folder, "_load_model", mock.Mock(return_value=(model(), {}))),
        (Folder, "summarise", lambda self: summary),
        (loop, "Inference", NoInference),
        (loop.DesignLoop, "acquisition", lambda self: None),
        (planner, "estimate", lambda *_: [ly.Estimate(1.0, 0.0, None, None, "none")]),
        (report_data, "eig_profiles", lambda *_: Reasons(None, [])),
        (ly.Study, "ask", lambda self: {"dose": next_dose()}),
        (ly.Study, "ask_batch", lambda self, n: [{"dose": next_dose()} for _ in range(n)]),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


def command(name, folder, *arguments):
    """The JSON answer of a command."""
    words = [str(each) for each in (name, folder, *arguments, "--json")]
    with redirect_stdout(output := io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            cli.main(words)
        except SystemExit as ended:
            assert ended.code in (0, 2, None), words  # noqa: PT017
    return json.loads(output.getvalue())


def told(folder, path):
    """As `command` for a plain import, without parsing the words, which takes half of the time."""
    with redirect_stdout(output := io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            cli.tell(folder, sheet=path, json=True)
        except ly.SheetError as error:
            return {"error": str(error), "readings": getattr(error, "readings", [])}
    return json.loads(output.getvalue())


def stored(folder):
    """The record, by replaying the study file's log: (dose, y, z) by id."""
    record = {}
    with closing(sqlite3.connect(folder / "study.db")) as connection:
        query = "SELECT action, id, designs, outcomes FROM log ORDER BY position"
        for action, id, designs, outcomes in connection.execute(query):
            if action == "retract":
                record.pop(id, None)
            elif action != "start":
                (design,), (outcome,) = json.loads(designs), json.loads(outcomes)
                record[id] = design["dose"], outcome.get("y"), outcome.get("z")
    return record


@dataclass(eq=False)
class Experiment:
    label: str
    date: datetime.date
    dose: float
    y: float | None = None
    z: float | None = None

    @property
    def values(self):
        return self.dose, self.y, self.z


@dataclass(eq=False)
class Document:
    """A sheet in use. It may have been saved under several names."""

    path: Path
    rows: list
    has_ids: bool
    has_dates: bool = False
    imported_as: Path | None = None
    imported: dict = field(default_factory=dict)  # the values of its experiments at that time
    is_only_filled: bool = False  # since it was planned or imported, so that no option is needed
    may_have_a_copy: bool = False
    was_paired_without_ids: bool = False  # by an option, after it was sorted or corrected
    told_by_hand: list = field(default_factory=list)  # meanwhile, and so perhaps one of its rows
    has_reused_names: bool = False  # of a file or of subjects, which look like the earlier ones


def coarse(values):
    """Rounding a sheet need not change the record, so the two are compared when rounded."""
    return tuple(None if each is None else round(each, 1) for each in values)


class Laboratory:
    def __init__(self, seed, folder):
        self.rng, self.folder = random.Random(seed), folder
        self.kind = self.rng.choice(["yes or no", "yes or no", "counts", "readings"])
        self.has_second_outcome = self.rng.random() < 0.3
        self.documents, self.copies, self.record = [], [], {}
        self.files = {}  # for each path, whether it is Lindley's own untouched output
        self.counts, self.steps = Counter(histories=1), []
        self.day, self.serial = datetime.date(2027, 1, 4), 0
        (folder / "model.py").touch()

    def run(self):
        starts = [self.plan, self.plan, self.new_sheet, self.new_sheet, self.subject_sheet]
        edits = [self.fill] * 6 + [self.extend, self.extend, self.sort, self.correct, self.round]
        edits += [self.toggle_ids, self.save_as, self.delete_row]
        others = [self.import_old_copy, self.ask_onto_a_file, self.export, self.tell_by_hand]
        with without_statistics(self.dose):
            for _ in range(self.rng.randint(8, 16)):
                chance = self.rng.random()
                if not self.documents or chance < 0.2:
                    document = self.noted(self.rng.choice(starts))()
                elif chance < 0.85:
                    document = self.rng.choice(self.documents[-2:])
                    self.noted(self.rng.choice(edits), document.path.name)(document)
                    self.save(document)
                else:
                    self.noted(self.rng.choice(others))()
                    continue
                if self.rng.random() < 0.6:
                    self.tell(document)
            for document in self.documents:
                self.tell(document)
        return self.counts

    def noted(self, action, *details):
        self.steps.append(" ".join([action.__name__, *details]))
        return action

    def check(self, holds, *details):
        assert holds, "\n".join(map(str, [self.kind, *self.steps, *details]))

    def check_record(self):
        found = Counter(map(coarse, stored(self.folder).values()))
        wanted = Counter(map(coarse, self.record.values()))
        self.check(found == wanted, f"lost {wanted - found}", f"counted twice {found - wanted}")

    def dose(self):
        if self.kind == "readings":
            return round(self.rng.uniform(0.1, 4), 5)
        return self.rng.choice([1.0, 1.0, 2.28619])

    def outcome(self):
        if self.kind == "readings":
            return round(self.rng.gauss(10, 3), 3)
        return self.rng.randint(0, 1 if self.kind == "yes or no" else 9)

    def name(self, stem):
        self.serial += 1
        return self.folder / f"{stem}{self.serial}.{self.rng.choice(['csv', 'csv', 'csv', 'xlsx'])}"

    def experiment(self, label=None, is_done=True):
        self.serial += 1
        made = Experiment(label or f"run{self.serial}", self.day, self.dose())
        made.y = self.outcome() if is_done else None
        return made

    def save(self, document):
        rows = [["id"] * document.has_ids + ["date"] * document.has_dates + ["dose", "y", "z"]]
        for each in document.rows:
            date = each.date.isoformat() if self.rng.random() < 0.5 else f"{each.date:%d/%m/%Y}"
            words = {0: "no", 1: "yes"} if self.kind == "yes or no" else {}
            cells = [each.dose, words.get(each.y, each.y), each.z]
            rows.append([each.label] * document.has_ids + [date] * document.has_dates + cells)
        before = document.path.read_bytes() if document.path.exists() else None
        if document.path.suffix == ".csv":
            with document.path.open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            with xlsxwriter.Workbook(document.path, {"in_memory": True}) as book:
                sheet = book.add_worksheet()
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
        if document.path.read_bytes() != before:
            self.files[document.path] = False
        self.steps.append(f"    {rows}")

    def plan(self, path=None):
        path = path or self.name("plan")
        options = ["-n", self.rng.randint(1, 5), *["--start"] * (self.rng.random() < 0.3)]
        answer = command("ask", self.folder, "--sheet", path, *options)
        self.check("error" not in answer, answer)
        if path.suffix == ".csv":
            rows = list(csv.reader(path.read_text().splitlines()))
        else:
            rows = list(openpyxl.load_workbook(path).active.values)
        experiments = [Experiment(row[0], self.day, float(row[1])) for row in rows[1:]]
        self.documents = [each for each in self.documents if each.path != path]
        self.documents.append(Document(path, experiments, has_ids=True, is_only_filled=True))
        self.files[path] = True
        self.counts["plans"] += 1
        return self.documents[-1]

    def new_sheet(self, labels=None):
        """Another day's sheet, which may take the file of one that is finished with."""
        self.day += datetime.timedelta(1)
        has_blanks = self.rng.random() < 0.3
        rows = [
            self.experiment(label, is_done=not has_blanks or self.rng.random() < 0.5)
            for label in labels or [None] * self.rng.randint(1, 6)
        ]
        has_ids, has_dates = bool(labels) or self.rng.random() < 0.25, self.rng.random() < 0.4
        document = Document(
            self.name("day"), rows, has_ids, has_dates, has_reused_names=bool(labels)
        )
        if self.documents and self.rng.random() < 0.2:
            document.path = self.documents.pop(self.rng.randrange(len(self.documents))).path
            document.has_reused_names = True
        self.documents.append(document)
        self.save(document)
        if document.has_reused_names:  # it is told at once, while its owner knows that all is new
            for each in rows:
                each.y = self.outcome()
            self.save(document)
            self.tell(document)
        return document

    def subject_sheet(self):
        return self.new_sheet([f"s{n}" for n in range(self.rng.randint(1, 4))])

    def fill(self, document):
        for each in document.rows:
            if each.y is None and self.rng.random() < 0.5:
                each.y = self.outcome()
            elif self.has_second_outcome and each.y is not None and self.rng.random() < 0.4:
                each.z = self.outcome() if each.z is None else each.z

    def extend(self, document):
        place = len(document.rows) if self.rng.random() < 0.8 else 0
        document.rows[place:place] = [self.experiment() for _ in range(self.rng.randint(1, 3))]
        document.is_only_filled = False

    def sort(self, document):
        self.rng.shuffle(document.rows)
        document.is_only_filled = False

    def correct(self, document):
        if document.imported and document.imported_as != document.path:
            self.tell(document)
        for each in document.rows:
            if each.y is not None and self.rng.random() < 0.4:
                each.y = 1 - each.y if self.kind == "yes or no" else each.y + 1
                each.dose = self.dose() if self.rng.random() < 0.2 else each.dose
        document.is_only_filled = False

    def round(self, document):
        for each in document.rows:
            each.dose, each.y, each.z = coarse(each.values)
        document.is_only_filled = False

    def delete_row(self, document):
        """Of the rows that are still blank."""
        blank = [each for each in document.rows if each.y is None]
        if blank and len(document.rows) > 1:
            document.rows.remove(self.rng.choice(blank))
            document.is_only_filled = False

    def toggle_ids(self, document):
        document.has_ids = not document.has_ids
        # Equal rows without ids may have been paired crosswise, and the ids then contradict that.
        document.is_only_filled &= not (document.has_ids and document.was_paired_without_ids)

    def save_as(self, document):
        """A copy with every row corrected would have nothing to be known by, so one is kept."""
        if document.imported and not any(
            document.imported.get(each) == each.values for each in document.rows
        ):
            self.tell(document)
        if document.imported_as == document.path and document.imported == self.results(document):
            self.tell(document)
            self.copies.append((document.path, document.path.read_bytes()))
        document.path, document.is_only_filled = self.name("copy"), False

    def results(self, document):
        return {each: each.values for each in document.rows if each.y is not None}

    def tell(self, document):
        """Import a sheet as its owner would, who knows where it came from and reads the answer."""
        if not (results := self.results(document)):
            return
        answer = self.imported(document.path)
        options, is_all_new = [], not document.imported
        if "error" in answer:
            self.counts["refusals"] += 1
            may_be_refused = (
                not document.is_only_filled
                or document.may_have_a_copy
                or any(
                    abs(dose - each.dose) <= 0.5 and abs(y - each.y) <= 0.5
                    for dose, y, _ in document.told_by_hand
                    for each in results
                )
            )
            self.check(may_be_refused, "A sheet that was only filled in:", answer)
            self.check(len(answer.get("readings", ())) >= 2, answer)
            self.check_record()
            options = self.right_option(document, [each["options"] for each in answer["readings"]])
        elif answer["added"] < len(results) and is_all_new and document.has_reused_names:
            # By the documented rule, equal ids or an unchanged file mean the same rows.
            self.counts["remarks followed"] += 1
            options = ["--again"]
        elif document.is_only_filled:
            self.counts["imports of sheets that were only filled in"] += 1
        self.record |= results
        document.was_paired_without_ids |= len(options) > 1 and not document.has_ids
        for _ in range(self.rng.choice([1, 2]) * bool(options)):
            self.check("error" not in (answer := self.imported(document.path, *options)), answer)
            self.check_record()
        self.check_record()
        if self.rng.random() < 0.15:
            self.check(self.imported(document.path).get("added") == 0, "It was imported again.")
        if is_all_new:
            self.unsettle_plans(document)
        document.imported, document.imported_as, document.is_only_filled = (
            results,
            document.path,
            True,
        )

    def unsettle_plans(self, newcomer):
        """A sheet that comes in before a plan's first result may be a copy of that plan."""
        for each in self.documents:
            if not (each.imported or each is newcomer or newcomer.has_ids):
                each.may_have_a_copy = True

    def right_option(self, document, offered):
        if not document.imported:
            option = ["--new"] if ["--new"] in offered else ["--again"]
            self.check(option in offered, offered)
            return option
        is_corrected = any(
            before is not None and now != before
            for each, values in document.imported.items()
            for now, before in zip(coarse(each.values), coarse(values), strict=True)
        )
        source = str(document.imported_as)
        right = [
            ["--replaces", source],
            *[["--overlaps", source, "--rounded"]] * (not is_corrected),
        ]
        shown = [option for option in (*right, right[-1][:2]) if option in offered]
        self.counts["refusals that showed the right reading"] += bool(shown)
        return self.rng.choice(shown or right)

    def imported(self, path, *options):
        self.counts["imports"] += 1
        answer = (
            command("tell", self.folder, "--sheet", path, *options)
            if options
            else told(self.folder, path)
        )
        self.steps.append(f"tell {path.name} {options}: {answer}")
        return answer

    def import_old_copy(self):
        if self.copies:
            path, content = self.rng.choice(self.copies)
            if path.read_bytes() == content:
                self.check("error" not in self.imported(path))
                self.check_record()

    def tell_by_hand(self):
        each = self.experiment()
        answer = command(
            "tell", self.folder, f"dose={each.dose}", f"y={each.y}", "--id", each.label
        )
        self.check("error" not in answer, answer)
        self.record[each] = each.values
        for document in self.documents:
            document.told_by_hand.append(each.values)

    def ask_onto_a_file(self):
        path = self.rng.choice(sorted(self.files))
        self.counts["writes onto a file"] += 1
        if self.files[path]:
            self.plan(path)
            return
        before = path.read_bytes()
        self.check("error" in command("ask", self.folder, "--sheet", path), path)
        self.check(path.read_bytes() == before, path)
        self.counts["writes refused"] += 1

    def export(self):
        place = self.folder / self.rng.choice(["out", "out", "shared"])
        place.mkdir(exist_ok=True)
        paths = [place / "observations.csv", place / "posterior.csv"]
        if self.rng.random() < 0.3:  # someone writes a file of their own, or adds to ours
            with (path := self.rng.choice(paths)).open("a") as file:
                file.write("id,dose,y,z\nmine,1,1,\n")
            self.files[path] = False
        before = {path: path.read_bytes() for path in paths if path.exists()}
        answer = command("export", self.folder, "-o", place, "--draws", 3)
        self.counts["writes onto a file"] += bool(before)
        if not all(self.files[path] for path in before):
            self.check("error" in answer, answer)
            self.check(before == {path: path.read_bytes() for path in paths if path.exists()})
            self.counts["writes refused"] += 1
            return
        self.check("error" not in answer, answer)
        self.documents = [each for each in self.documents if each.path not in paths]
        self.files |= dict.fromkeys(paths, True)
        if self.record and self.rng.random() < 0.5:
            self.imported(paths[0])
            self.check_record()


def history(seed, folder):
    """Raises AssertionError, with every step, at the first fault. Gives counts of what was done."""
    return Laboratory(seed, folder).run()
