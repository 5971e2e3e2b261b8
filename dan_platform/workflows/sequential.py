"""A gate-only run. It is the one place where verdicts decide what is called next, so two stages take turns."""

from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Reporter
from dan_platform.engine import Spending
from dan_platform.stages.judging.labelling import label_due_turns
from dan_platform.stages.trials.planning import extend_sequences
from dan_platform.stages.trials.running import run_due_trials
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault


def run_sequential_tests(
    study: Study, vault: Vault, partition: Partition, spending: Spending, reporter: Reporter
) -> None:
    while True:
        run_due_trials(study, vault, partition, spending, reporter)
        label_due_turns(study, vault, partition, spending, reporter)
        if not extend_sequences(study, partition, reporter):
            return
