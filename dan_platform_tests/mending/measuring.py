"""What a run stores, from the stages themselves. The corrections go through the real commands."""

from dan_platform.domain.partition import Partition, today
from dan_platform.engine import Spending
from dan_platform.stages.measuring import reword_what_worked, run_until_settled
from dan_platform.stages.metrics.rates import refresh_rates
from dan_platform.stages.trials.planning import revise_plan
from dan_platform_tests.harness import Reports
from dan_platform_tests.stages.steps import refresh_corpus


def measure(dan, *versions, replicate=False, rates=False):
    refresh_corpus(dan)
    study, vault, reports = dan.study, dan.vault, Reports()
    for version in versions:
        day, spending = Partition(version, today()), Spending(study.settings.budget)
        reword_what_worked(study, vault, day, spending, reports)
        revise_plan(study, vault, day, reports, replicate=replicate)
        run_until_settled(study, vault, day, spending, reports)
    if rates:
        refresh_rates(study)
