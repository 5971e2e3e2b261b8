"""One stage at a time, for the tests of that stage and for studies that stopped between two."""

import sys

from dan_platform.domain.errors import DanError
from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.stages.corpus.clusters import refresh_clusters
from dan_platform.stages.corpus.holdout import refresh_holdout
from dan_platform.stages.corpus.prompts import refresh_prompts
from dan_platform.stages.corpus.question_sets import refresh_question_set
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.stages.trials.running import run_due_trials
from dan_platform.study.folder import Study, find_home
from dan_platform.vault.store import Vault
from dan_platform_tests.harness import Reports


def refresh_corpus(dan):
    study, vault = dan.study, dan.vault
    refresh_prompts(study, vault)
    refresh_clusters(study, vault, Reports())
    refresh_holdout(study, Reports())
    refresh_question_set(study, vault, Reports())


def plan(dan, version="v1", **options):
    refresh_corpus(dan)
    return revise_plan(dan.study, dan.vault, Partition(version, today()), Reports(), **options)


def call(home, version="v1", reports=None):
    study = Study(home)
    run_due_trials(
        study, Vault(home), Partition(version, today()), Spending(study.settings.budget), reports or Reports()
    )


def measure(dan, version="v1", reports=None):
    plan(dan, version)
    call(dan.home, version, reports)


def judge(dan, version="v1"):
    from dan_platform.stages.judging.labelling import label_due_turns

    study = dan.study
    label_due_turns(study, dan.vault, Partition(version, today()), Spending(study.settings.budget), Reports())


def rows(dan, sql):
    return dan.study.warehouse.snapshot().query(sql).rows()


def statuses(dan):
    return dict(rows(dan, "select coalesce(fault, status), count(*) from trial_outcomes group by all"))


if __name__ == "__main__":
    try:
        call(find_home())
    except DanError as error:
        sys.stderr.write(f"error: {error}\n")
        sys.exit(error.exit_code)
