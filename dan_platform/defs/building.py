"""Gives every asset and check the same boundary, column schema and metadata, so that none can forget them."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import dagster as dg
import polars as pl

from dan_platform.defs.abandoned import adopt
from dan_platform.defs.admission import admit
from dan_platform.defs.names import Names
from dan_platform.defs.options import Options, options_of
from dan_platform.defs.partitions import is_tagged, lineage_of, may_call_target, partition_of, register_targets
from dan_platform.defs.resource import Result, guarded
from dan_platform.defs.run_resources import RunResources
from dan_platform.domain.errors import InputError
from dan_platform.domain.partition import Partition
from dan_platform.domain.reporting import Finding, Reporter
from dan_platform.quality import check_expectations
from dan_platform.study.partitions import measured_partitions
from dan_platform.study.pins import is_imported
from dan_platform.study.publishing import CACHE_FOLDER
from dan_platform.tables.locations import Folder
from dan_platform.tables.schema import Table

Metadata: TypeAlias = Mapping[str, int | float | str | bool | pl.DataFrame | dg.MetadataValue[Any] | None]

IDLE = "nothing to check"
"""Marks a check that is yellow only because the study does not use what it guards."""


@dataclass(frozen=True)
class Step:
    """What an asset's or a check's body is given."""

    context: dg.OpExecutionContext
    names: Names
    asset: str = ""

    @property
    def bench(self) -> RunResources:
        bench: RunResources = getattr(self.context.resources, self.names.resource)
        return bench

    @property
    def reporter(self) -> Reporter:
        return _Noting(self.bench, self.asset)

    def run(self, work: Callable[["Step"], Result]) -> Result:
        def prepared() -> Result:
            self._prepare()
            return work(self)

        return guarded(self.bench, prepared)

    def _prepare(self) -> None:
        bench, instance, run = self.bench, self.context.instance, self.context.run
        if bench.prepared_run == run.run_id:
            return
        if self.names.is_embedded:  # no sensor may be on. The run is the host's to watch, and may outlive this process
            register_targets(bench.study, instance, self.names)
        else:
            adopt(bench.study, instance, run)
        bench.prepared_run = run.run_id

    @property
    def partition(self) -> Partition:
        return partition_of(self.context.partition_key)

    @property
    def is_measured(self) -> bool:
        return self.partition in measured_partitions(self.bench.study.warehouse.snapshot())

    @property
    def measured_partition(self) -> Partition:
        if not self.is_measured:
            raise InputError(f"no trials were planned for {self.partition}", "materialise trial_plan for today")
        return self.partition

    def may_call_target(self) -> bool:
        bench, instance, run = self.bench, self.context.instance, self.context.run
        if is_imported(bench.study.warehouse.snapshot(), self.partition.model_version):
            return False
        if bench.admitted_run != run.run_id:  # once, so that midnight does not stop a run that began in time
            admit(bench.study, instance, run, self.partition)
            bench.admitted_run = run.run_id
        return may_call_target(instance, run, self.partition)

    def options(self, kind: type[Options]) -> Options:
        return options_of(kind, self.context.op_config or {}, self.context.run)

    def pass_on(self, flags: Mapping[str, bool]) -> None:
        """As tags, which later steps and retries can read from any process."""
        run = self.context.run
        if tags := {tag: lineage_of(run) for tag, is_set in flags.items() if is_set and not is_tagged(run, tag)}:
            self.context.instance.add_run_tags(run.run_id, tags)


@dataclass(frozen=True)
class _Noting:
    """Keeps an asset's warnings as it gives them."""

    bench: RunResources
    asset: str

    def note(self, message: str) -> None:
        self.bench.reporter.note(message)

    def warn(self, message: str) -> None:
        self.bench.warnings.append((self.asset, message))
        self.bench.reporter.warn(message)

    def progress(self, task: str, done: int, total: int) -> None:
        self.bench.reporter.progress(task, done, total)


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    find: Callable[[Step], Finding]
    on_failure: Literal["block", "error", "warn"] = "warn"
    why_idle: Callable[[Step], str | None] = lambda _: None
    """Where there is nothing to check, green would read as a safeguard that holds."""


@dataclass(frozen=True)
class StageAsset:
    """An asset before its names and its partitions are known."""

    body: Callable[[Step], Metadata | None]
    """Names and describes the asset. It returns None when the partition has nothing to materialise."""
    view: Table
    deps: Sequence["StageAsset"] = ()
    checks: Sequence[Check] = ()
    partitioned: bool = False
    options: type[dg.Config] | None = None
    schema_key: ClassVar[str] = "dagster/column_schema"

    @property
    def name(self) -> str:
        return self.body.__name__

    def build(self, group: str, partitions: dg.MultiPartitionsDefinition, names: Names) -> list[dg.AssetsDefinition]:
        own = partitions if self.partitioned else None

        @dg.asset(
            key=names.key(self.name),
            description=inspect.getdoc(self.body),
            group_name=names.of(group),
            deps=[names.key(dep.name) for dep in self.deps],
            partitions_def=own,
            kinds={"deltalake", "polars"},
            metadata={
                self.schema_key: _column_schema(self.view),
                "dagster/table_name": self.view.name,
            },
            config_schema=self.options.to_config_schema().as_field() if self.options else None,
            required_resource_keys={names.resource},
            output_required=False,
            check_specs=self.own_checks(own, names),
        )
        def materialise(context: dg.OpExecutionContext) -> Iterator[object]:
            step = Step(context, names, self.name)
            if (figures := step.run(self.body)) is not None:
                yield from self.outcomes(step, figures)

        return [materialise, *([self._checks(own, names)] if self.checks else [])]

    def own_checks(self, partitions: dg.MultiPartitionsDefinition | None, names: Names) -> list[dg.AssetCheckSpec]:
        """Those that the asset's own step evaluates, so that no selection can leave them out."""
        return []

    def outcomes(self, step: Step, figures: Metadata) -> Iterator[object]:
        yield dg.MaterializeResult(metadata=known(figures))

    def check_spec(
        self, name: str, description: str, partitions: dg.MultiPartitionsDefinition | None, names: Names, blocking: bool
    ) -> dg.AssetCheckSpec:
        with warnings.catch_warnings():
            # A check's partitions are a preview API. Without them the last partition's result hides the others.
            warnings.simplefilter("ignore", dg.PreviewWarning)
            key = names.key(self.name)
            return dg.AssetCheckSpec(
                name, asset=key, description=description, blocking=blocking, partitions_def=partitions
            )

    def _checks(self, partitions: dg.MultiPartitionsDefinition | None, names: Names) -> dg.AssetsDefinition:
        specs = [
            self.check_spec(c.name, c.description, partitions, names, c.on_failure == "block") for c in self.checks
        ]

        @dg.multi_asset_check(
            name=names.of(f"{self.name}_checks"), specs=specs, can_subset=True, required_resource_keys={names.resource}
        )
        def evaluate(context: dg.OpExecutionContext) -> Iterator[dg.AssetCheckResult]:
            step = Step(context, names, self.name)
            selected = {key.name for key in context.selected_asset_check_keys}
            for check in self.checks:
                if check.name in selected:
                    yield _result(check, step)

        return evaluate


def stage_asset(
    view: Table,
    *,
    deps: Sequence[StageAsset] = (),
    checks: Sequence[Check] = (),
    partitioned: bool = False,
    options: type[dg.Config] | None = None,
    kind: type[StageAsset] = StageAsset,
) -> Callable[[Callable[[Step], Metadata | None]], StageAsset]:
    return lambda body: kind(body, view, deps, checks, partitioned, options)


def expectations(view: Table, *, may_be_empty: bool = False) -> Check:
    def find(step: Step) -> Finding:
        partition = step.partition if "run_date" in view.schema else None
        study = step.bench.study
        rows = study.warehouse.snapshot().view(view, partition)
        return check_expectations(view, rows, may_be_empty=may_be_empty, memory=Folder(study.home / CACHE_FOLDER))

    return Check("expectations", f"The Great Expectations suite that the schema of {view.name} implies.", find, "block")


def _result(check: Check, step: Step) -> dg.AssetCheckResult:
    finding, only_warns = step.run(check.find), check.on_failure == "warn"
    if finding.passed and (why := step.run(check.why_idle)):
        finding, only_warns = Finding(False, why, {IDLE: True}), True
    return dg.AssetCheckResult(
        asset_key=step.names.key(step.asset),
        check_name=check.name,
        passed=finding.passed,
        description=finding.summary,
        metadata=known(finding.figures),
        severity=dg.AssetCheckSeverity.WARN if only_warns else dg.AssetCheckSeverity.ERROR,
    )


def known(figures: Metadata) -> dict[str, int | float | str | dg.MetadataValue[Any]]:
    return {
        name: _as_table(value) if isinstance(value, pl.DataFrame) else value
        for name, value in figures.items()
        if value is not None and not (isinstance(value, pl.DataFrame) and value.is_empty())
    }


def _as_table(rows: pl.DataFrame) -> dg.TableMetadataValue:
    """Not Markdown, in which a user's label would be markup."""
    schema = dg.TableSchema([dg.TableColumn(name, str(kind).lower()) for name, kind in rows.schema.items()])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows.to_dicts()], schema)


def _column_schema(view: Table) -> dg.TableSchema:
    return dg.TableSchema(
        columns=[
            dg.TableColumn(
                column.name,
                column.type.name,
                column.description,
                dg.TableColumnConstraints(nullable=column.nullable, unique=view.key == (column.name,)),
            )
            for column in view.columns
        ]
    )
