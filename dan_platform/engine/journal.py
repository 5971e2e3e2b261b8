"""Finished work on its way to disk: texts to the vault first, then the rows that refer to them."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome
from dan_platform.vault.store import TextKind, Vault

Row: TypeAlias = dict[str, Any]


class Journal:
    def __init__(self, vault: Vault, reply_kind: TextKind, store: Callable[[list[Row]], None]) -> None:
        self.vault = vault
        self._kinds = {"reply": reply_kind, "reasoning": TextKind.REASONING, "detail": TextKind.DETAIL}
        self._store = store
        self._texts: list[HazardText] = []
        self._rows: list[Row] = []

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

    async def commit(self) -> None:
        """Work leaves memory only once it is stored, so a failed commit can be tried again."""
        texts, rows = self._texts[:], self._rows[:]
        if texts:
            await asyncio.to_thread(self.vault.put, texts)
            del self._texts[: len(texts)]
        if rows:
            await asyncio.to_thread(self._store, rows)
            del self._rows[: len(rows)]
