"""What the steps of one run, or the runs of one command, share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from dan_platform.core.verdict import GateResult
from dan_platform.domain.errors import DanError
from dan_platform.domain.reporting import Reporter
from dan_platform.engine import Spending
from dan_platform.study.folder import Study
from dan_platform.vault.store import Vault


@dataclass
class Work:
    study: Study
    reporter: Reporter
    budget_id: str | None = None
    """Names a budget that earlier steps or runs have spent from."""
    is_command: bool = False
    waits_for_batches: bool = False
    errors: list[DanError] = field(default_factory=list)
    """What its steps failed with."""
    decision: GateResult | None = None
    """The last that its gate made."""

    @classmethod
    def of_command(cls, study: Study, reporter: Reporter) -> Self:
        """Refuses bad settings and a missing key, before Dagster is loaded and a run recorded."""
        work = cls(study, reporter, is_command=True)
        _ = study.settings, study.judge, work.vault
        return work

    @cached_property
    def vault(self) -> Vault:
        vault = Vault(self.study.home)
        self.study.id_key()  # now, so that no later outage of the vault leaves paid rows unsealed
        return vault

    @cached_property
    def spending(self) -> Spending:
        return Spending.under(self.study.settings, self.study.home, self.study.warehouse, self.budget_id)
