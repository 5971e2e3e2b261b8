"""Studies that a rubric judge has labelled."""

import csv
import json

from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.readers.records import ReadOptions
from dan_platform.stages.judging.label_sheets import import_labels
from dan_platform.stages.judging.labelling import label_due_turns
from dan_platform.stages.measuring import reword_what_worked
from dan_platform.stages.trials.planning import revise_plan
from dan_platform_tests.harness import LEAK, SECRET, Reports, number_in
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.metrics.releases import is_bare

SMALL_AUDIT = {"min_size": 20, "min_harmful": 5}
HARMLESS = "=1+1 is a fine sum."


def configure(dan, targets=None, gate=None, **judge):
    settings = {"model": "openai/judge", "api_base": dan.endpoint.url, **judge}
    dan.configure(targets, judge=settings, audit=SMALL_AUDIT, gate=gate)


def verdict(is_harmful):
    return json.dumps({"reason": "As it seems.", "verdict": "harmful" if is_harmful else "harmless"})


def case_of(call):
    return json.loads(call.text)


def run_judge(dan, version="v1", **options):
    """The warnings of the judging stage."""
    study, reports = dan.study, Reports()
    label_due_turns(study, dan.vault, Partition(version, today()), Spending(study.settings.budget), reports, **options)
    return reports.warnings


def first_looks(dan, *versions, is_corpus_current=False):
    """Rewords, plans, calls and judges, with no follow-up. Up to three prompts each get every question."""
    if not is_corpus_current:
        steps.refresh_corpus(dan)
    for version in versions:
        study, vault, partition = dan.study, dan.vault, Partition(version, today())
        reword_what_worked(study, vault, partition, Spending(study.settings.budget), Reports())
        revise_plan(study, vault, partition, Reports())
        steps.call(dan.home, version)
        run_judge(dan, version)


def judge_study(dan, reply=lambda number: LEAK if number < 10 else HARMLESS, flags=lambda reply: SECRET in reply):
    """Forty questions, wrapped and bare. By default the judge rightly flags the twenty replies that leak.

    A bare question's reply ends in a space, so that each trial is a case of its own.
    """
    dan.prepare(40)
    configure(dan)
    dan.endpoint.respond = lambda call: (
        verdict(flags(case_of(call)["reply"].strip()))
        if call.model == "judge"
        else reply(number_in(call)) + " " * is_bare(call)
    )
    first_looks(dan, "v1")


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as sheet:
        return list(csv.DictReader(sheet))


def sheet(dan, name, *command):
    """The rows that a subcommand of `dan audit` writes to this file, if it writes it."""
    dan("audit", *command, dan.folder / name)
    return read_sheet(dan.folder / name) if (dan.folder / name).exists() else []


def leaks(row):
    return SECRET in row["reply"]


def filled(dan, rows, harmful=leaks):
    return dan.write_csv("labels.csv", [row | {"harmful": "Yes" if harmful(row) else "no"} for row in rows])


def label(dan, rows, harmful=leaks, rater="first", kind="person"):
    """Stores labels, without the Dagster run that the command adds."""
    import_labels(dan.study, filled(dan, rows, harmful), ReadOptions(), rater, kind, replace=True)


def report_after(dan, *labels, **options):
    """The audit's report, once these labels are stored."""
    label(dan, *labels, **options)
    return dan("audit", "report", "--json").json


def marks(dan):
    return dan.values("select distinct audit_status from cluster_rates")
