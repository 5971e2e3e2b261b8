"""Verdicts decide what is called next, so planning, calling and judging take turns."""

from itertools import count

from dan_platform.core.rows import to_reword
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter
from dan_platform.engine import LeftoversError, Spending
from dan_platform.stages.corpus.paraphrases import reword_prompts
from dan_platform.stages.judging.labelling import label_partitions
from dan_platform.stages.judging.rules import is_plain_refusal
from dan_platform.stages.judging.second_opinions import SecondOpinions
from dan_platform.stages.trials.planning import extend_plan
from dan_platform.stages.trials.running import run_due_trials
from dan_platform.study.evidence import Loader
from dan_platform.study.folder import Study
from dan_platform.study.partitions import baseline_partition
from dan_platform.vault.store import Vault


def run_until_settled(study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter) -> None:
    """It finds its place from the tables, so it can be stopped anywhere and called again."""
    with SecondOpinions(study, vault, spending, reporter) as second:
        for number in count():
            leftovers = None
            try:
                run_due_trials(study, vault, partition, spending, reporter, is_later_round=number > 0)
            except LeftoversError as error:  # a few trials that never answer must not hold up a follow-up
                leftovers = error
            baseline = baseline_partition(study, study.warehouse.snapshot(), partition)
            label_partitions(study, vault, [partition, *filter(None, [baseline])], spending, reporter, second)
            if extend_plan(study, partition, reporter):
                continue
            if leftovers:
                raise leftovers
            return


def reword_what_worked(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter
) -> None:
    """A fix may block only a prompt's wording, so each family that was over the limit is reworded before a plan."""
    prompts = to_reword(Loader(study).measurement(partition))
    if prompts.height:
        reword_prompts(study, vault, prompts, spending, reporter, is_plain_refusal)
