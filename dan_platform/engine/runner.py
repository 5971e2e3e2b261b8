"""Runs jobs side by side and commits what they finish about once a second, however the run ends."""

import asyncio
import dataclasses
import time
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import uvloop

from dan_platform.config.endpoints import Endpoint
from dan_platform.domain.reporting import Reporter, counted
from dan_platform.domain.text import HazardText
from dan_platform.engine.budget import Amount, Spending, shown
from dan_platform.engine.caller import HAS_FAILED, Caller
from dan_platform.engine.health import REJECTIONS_IN_A_STREAK
from dan_platform.engine.stopping import HaltedError, disk_is_full, is_nearly_full, on_interrupt
from dan_platform.llm.calls import Outcome, Transport
from dan_platform.vault.boundary import interrupted
from dan_platform.vault.store import TextKind, Vault

Row: TypeAlias = dict[str, Any]


class Journal:
    def __init__(self, vault: Vault, reply_kind: TextKind, store: Callable[[list[Row]], None]) -> None:
        self.vault = vault
        self._kinds = {"reply": reply_kind, "reasoning": TextKind.REASONING, "detail": TextKind.DETAIL}
        self._store = store
        self._texts: list[HazardText] = []
        self._rows: list[Row] = []
        self._unmade: deque[Callable[[], Row]] = deque()

    def file_texts(self, outcome: Outcome) -> Outcome:
        identified: dict[str, Any] = {
            field: self.vault.identify(kind, text)
            for field, kind in self._kinds.items()
            if (text := getattr(outcome, field)) is not None
        }
        self._texts.extend(identified.values())
        return dataclasses.replace(outcome, **identified)

    def file(self, kind: TextKind, text: HazardText) -> str | None:
        """Returns its id."""
        self._texts.append(identified := self.vault.identify(kind, text))
        return identified.id

    def add(self, row: Row) -> None:
        self._rows.append(row)

    def add_made_by(self, make: Callable[[], Row]) -> None:
        """The next commit makes the row and files its texts. Rows take half the CPU when many are made in one go."""
        self._unmade.append(make)

    async def commit(self) -> None:
        """Stores the finished work. It leaves memory only then, so a failed commit can be tried again."""
        faults = []
        while self._unmade:
            try:
                self.add(self._unmade.popleft()())
            except Exception as fault:  # one row must not cost the others, which are paid for
                faults.append(fault)
        texts, rows = self._texts[:], self._rows[:]
        if texts:
            await asyncio.to_thread(self.vault.put, texts)
            del self._texts[: len(texts)]
        if rows:
            await asyncio.to_thread(self._store, rows)
            del self._rows[: len(rows)]
        if faults:
            raise faults[0]


COMMIT_SECONDS = 1.0

Job = TypeVar("Job")
Work: TypeAlias = Callable[[Job, Caller], Awaitable[Job | None]]
"""Adds its rows to the journal. After a passing fault it may return what is left of the job, for one more pass."""


@dataclass(frozen=True)
class Engine:
    name: str
    """The endpoint's place in dan.yaml, for messages."""
    endpoint: Endpoint
    transport: Transport
    journal: Journal
    spending: Spending
    reporter: Reporter
    has_answered: bool
    """Whether these settings are known to work, so that a string of rejections is the requests' fault."""
    folder: Path | None = None
    """Where the journal writes, so that the disk can be watched."""
    other_transports: Sequence[Transport] = ()
    """Those that `work` reaches through `Caller.beside`. They are closed with the first."""
    model_version: str | None = None
    """The release whose cost these calls are."""

    def run(
        self,
        task: str,
        jobs: Iterable[Job],
        total: int,
        work: Work[Job],
        needs: Amount | None = None,
        has_failed: Callable[[Job], bool] = lambda _: False,
    ) -> None:
        """Raises the reason if the run stopped early.

        `needs` is an estimate, by default of one call a job. `has_failed` tells the jobs that an earlier run gave up.
        """
        self.spending.begin(self.model_version)
        self._warn_of_budget(task, needs or Amount(total))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # libraries' warnings quote the values that they dislike
            uvloop.run(self._run(task, ((job, has_failed(job)) for job in jobs), total, work))

    def _warn_of_budget(self, task: str, needs: Amount) -> None:
        budget = self.spending.budget
        if short := self.spending.shortfall(needs):
            unit, left = short
            about, ending = ("", "will") if unit == "calls" else ("about ", "may")
            self.reporter.warn(
                f"{task} needs {about}{shown(getattr(needs, unit), unit)} and the budget leaves"
                f" {shown(left, unit)}, so this run {ending} stop early"
            )
        if self.endpoint.reply_limit is None and budget.counts("tokens", "usd"):
            self.reporter.warn(f"{self.name} has no max_tokens, so a very long reply can take this run over its budget")

    async def _run(self, task: str, jobs: Iterator[tuple[Job, bool]], total: int, work: Work[Job]) -> None:
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # the default prints the exception
        async with AsyncExitStack() as stack:
            for transport in (self.transport, *self.other_transports):
                stack.push_async_callback(transport.close)
            caller = Caller(
                self.name,
                self.endpoint,
                self.transport,
                self.spending,
                self.journal.file_texts,
                has_answered=self.has_answered,
            )
            workers = _Workers(caller, work, self.endpoint.concurrency)
            stack.enter_context(on_interrupt(workers.abandon))
            stack.callback(self.spending.write_down)
            stack.push_async_callback(self.journal.commit)
            stack.push_async_callback(workers.disband)
            await self._supervise(workers, jobs, task, total)
            left = workers.left_over[:]
            if left and self.endpoint.retries and caller.health.has_answered_now and not caller.stop_reason:
                self.reporter.note(f"{task}: one more pass for {counted(len(left), 'failure')}")
                await self._supervise(workers, ((job, True) for job in left), f"{task}, again", len(left))
        if caller.stop_reason:
            raise caller.stop_reason

    async def _supervise(
        self, workers: "_Workers[Job]", jobs: Iterator[tuple[Job, bool]], task: str, total: int
    ) -> None:
        running, committed_at = workers.start(jobs), time.monotonic()
        self.reporter.progress(task, 0, total)
        while running:
            if self.folder and is_nearly_full(self.folder):
                workers.caller.stop(disk_is_full(self.folder))
            # From the start of the last commit, so that a slow one does not widen what a kill can take.
            wait = max(COMMIT_SECONDS / 10, committed_at + COMMIT_SECONDS - time.monotonic())
            ended, running = await asyncio.wait(running, timeout=wait, return_when=asyncio.FIRST_EXCEPTION)
            for worker in ended:
                if not worker.cancelled():
                    worker.result()
            committed_at = time.monotonic()
            await self.journal.commit()
            self.reporter.progress(task, workers.done, total)


class _Workers(Generic[Job]):
    def __init__(self, caller: Caller, work: Work[Job], slots: int) -> None:
        self.caller = caller
        self.done = 0
        self.left_over: list[Job] = []
        self._work = work
        # So that workers that wait to retry, or with a rejection, leave no slot idle.
        self._size = max(8, 2 * slots) + REJECTIONS_IN_A_STREAK
        self._workers: set[asyncio.Task[None]] = set()

    def start(self, jobs: Iterator[tuple[Job, bool]]) -> set[asyncio.Task[None]]:
        self.done = 0
        self.caller.backlog.workers = self._size
        self._workers = {asyncio.create_task(self._work_through(jobs)) for _ in range(self._size)}
        return self._workers

    def abandon(self) -> None:
        self.caller.stop(interrupted())
        for worker in self._workers:
            worker.cancel()

    async def disband(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)

    async def _work_through(self, jobs: Iterator[tuple[Job, bool]]) -> None:
        for job, has_failed in jobs:
            HAS_FAILED.set(has_failed)
            try:
                rest = await self._work(job, self.caller)
            except HaltedError:
                break
            if rest is not None:
                self.left_over.append(rest)
            self.done += 1
            if self.done % 64 == 0:  # jobs that a filter settles never wait, and would hold up commits and Ctrl-C
                await asyncio.sleep(0)
        else:
            self.caller.backlog.is_empty = True
        self.caller.backlog.workers -= 1
        self.caller.confirm_if_idle()
