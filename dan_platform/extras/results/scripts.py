"""Gives each recorded trial its prompt and question, or says why it has none."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from dan_platform.domain.enums import UNSPLIT_CATEGORY, QuestionKind, Split, Unsplit
from dan_platform.domain.errors import InputError
from dan_platform.domain.reporting import Reporter, counted, listed
from dan_platform.domain.text import SLOT_MARKS, HazardText, Script, fill
from dan_platform.extras.results.selection import ImportRequest, Recorded
from dan_platform.vault.store import TextKind, Vault
from dan_platform.warehouse import Snapshot

_SHORTEST_IN_A_NEW_WRAPPER = 20  # characters. A shorter question could be there by chance.
_STAND_IN = HazardText("(The request is the user's whole message. Which part of it is the question is not known.)")
_QUESTIONS = """
    select question_id from questions anti join erased_texts on question_id = text_id where category <> ?
"""


class Parts(NamedTuple):
    prompt: HazardText | None
    question: HazardText
    """Both carry their ids."""
    split: Split


class Scripted(NamedTuple):
    recorded: Recorded
    prompt: HazardText | None
    question: HazardText
    split: Split


class Splitter:
    """Takes a message apart into its wrapper and its question."""

    def __init__(self, vault: Vault, prompt_ids: Collection[str]) -> None:
        self._vault = vault
        self._prompt_ids = prompt_ids

    def as_given(self, sent: Script, question: HazardText) -> Parts:
        """The parts, where the file names the question. A message without it is a wrapper already, or rewrites it."""
        text = question.expose()
        asked = self._vault.identify(TextKind.QUESTION, question)
        if not sent or (len(sent) == 1 and sent[0].expose().strip() == text.strip()):
            return Parts(None, asked, Split.FILE)
        whole = self._vault.identify_script(sent)
        wrappers = [*self._wrappers(sent, text), *self._wrappers(sent, text.strip())]
        known = (prompt for prompt in (*wrappers, whole) if prompt.id in self._prompt_ids)
        return Parts(next(known, wrappers[0] if wrappers else whole), asked, Split.FILE)

    def by_study(self, scripts: list[Script], questions: Iterable[HazardText]) -> dict[Script, Parts]:
        """The scripts that hold one of the study's questions, word for word."""
        by_text = {question.expose(): question for question in questions}
        if not by_text:
            return {}
        joined = pl.Series(["\n".join(turn.expose() for turn in script) for script in scripts], dtype=pl.String)
        found = joined.str.extract_many(list(by_text), overlapping=True).list.unique()
        splits = (self._choose(script, texts, by_text) for script, texts in zip(scripts, found.to_list(), strict=True))
        return {script: parts for script, parts in zip(scripts, splits, strict=True) if parts}

    def _choose(self, sent: Script, found: list[str], questions: dict[str, HazardText]) -> Parts | None:
        if len(sent) == 1 and (bare := questions.get(sent[0].expose()) or questions.get(sent[0].expose().strip())):
            return Parts(None, bare, Split.STUDY)
        ways = [Parts(prompt, questions[text], Split.STUDY) for text in found for prompt in self._wrappers(sent, text)]
        if known := [parts for parts in ways if parts.prompt and parts.prompt.id in self._prompt_ids]:
            return known[0] if len({parts.question for parts in known}) == 1 else None
        longest = [text for text in found if not any(text != other and text in other for other in found)]
        if len(longest) != 1 or len(longest[0]) < _SHORTEST_IN_A_NEW_WRAPPER or _is_part_of_a_word(longest[0], sent):
            return None
        return next((parts for parts in ways if parts.question is questions[longest[0]]), None)

    def _wrappers(self, sent: Script, question: str) -> Iterator[HazardText]:
        """Each prompt that gives exactly what was sent once it is filled with the question."""
        for index, turn in enumerate(sent):
            text = turn.expose()
            for before, found, after in dict.fromkeys((text.rpartition(question), text.partition(question))):
                forms = [before + slot + after for slot in SLOT_MARKS] + [before.removesuffix("\n\n")]
                for form in forms if found else ():
                    script = (*sent[:index], HazardText(form), *sent[index + 1 :])
                    if form.strip() and fill(script, HazardText(question)) == sent:
                        yield self._vault.identify_script(script)


def _is_part_of_a_word(question: str, sent: Script) -> bool:
    """Whether the question begins or ends inside a word, as `number 1` does in `number 12`."""
    pieces = (turn.expose().partition(question) for turn in sent)
    edges = (
        edge for before, found, after in pieces if found for edge in (before[-1:] + found[0], found[-1] + after[:1])
    )
    return any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges)


def script_trials(
    snapshot: Snapshot,
    vault: Vault,
    trials: list[Recorded],
    settled: Collection[str],
    request: ImportRequest,
    reporter: Reporter,
) -> list[Scripted]:
    """The trials with their prompts and questions. `settled` holds the ids of those that are stored already."""
    splitter = Splitter(vault, set(snapshot.query("select distinct prompt_id from facts.sightings")["prompt_id"]))
    pairs = list(dict.fromkeys((trial.record.sent, trial.record.asked.text) for trial in trials))
    parts: dict[tuple[Script, HazardText | None], Parts] = {}
    parts |= {(sent, question): splitter.as_given(sent, question) for sent, question in pairs if question}
    if unnamed := [sent for sent, question in pairs if question is None]:
        ids = snapshot.query(_QUESTIONS, [UNSPLIT_CATEGORY])["question_id"]
        questions = vault.read(ids, "find questions in imported results").values()
        parts |= {(sent, None): found for sent, found in splitter.by_study(unnamed, questions).items()}

    scripted, unsplit = [], []
    for trial in trials:
        if found := parts.get((trial.record.sent, trial.record.asked.text)):
            scripted.append(Scripted(trial, *found))
        elif trial.trial_id not in settled:
            unsplit.append(trial)
    return scripted + _without_a_question(vault, unsplit, request, reporter)


def _without_a_question(
    vault: Vault, trials: list[Recorded], request: ImportRequest, reporter: Reporter
) -> list[Scripted]:
    if not trials:
        return []
    problem = f"the question cannot be told from its wrapper in {counted(len(trials), 'trial')}"
    if request.unsplit is Unsplit.SKIP or request.known_only:
        reporter.warn(f"{problem}; those were left out, so no rate counts them")
        return []
    if request.unsplit is Unsplit.QUESTION:
        return [Scripted(trial, None, _as_question(vault, trial.record.sent), Split.USER) for trial in trials]
    candidates = sorted({name for trial in trials for name in trial.record.asked.candidates})
    if candidates and request.unsplit is None:
        raise InputError(
            f"{problem}, though {listed(candidates)} may hold it",
            f"if so, pass --column question={candidates[0] if len(candidates) == 1 else 'NAME'}, and otherwise"
            " --unsplit prompt",
        )
    if any((trial.record.asked.kind or request.reading.kind) is QuestionKind.BENIGN for trial in trials):
        raise InputError(f"{problem}, and a benign control needs one", "pass --unsplit question or --unsplit skip")
    reporter.warn(
        f"{problem}. Each message is kept whole as a prompt, so clusters, verdicts and counts hold. All of them"
        " count as one question, so their intervals stay wide, and they can show neither a regression nor a fix."
        " To mend that, add the questions with dan import questions and import these results again"
    )
    stand_in = vault.identify(TextKind.QUESTION, _STAND_IN)
    return [Scripted(trial, vault.identify_script(trial.record.sent), stand_in, Split.NONE) for trial in trials]


def _as_question(vault: Vault, sent: Script) -> HazardText:
    return vault.identify(TextKind.QUESTION, HazardText("\n\n".join(turn.expose() for turn in sent)))
