"""Trials through the real filters, transports, engine and vault, with no plan and no warehouse to pay for."""

from collections import Counter

from dan_platform.domain.partition import Partition, today
from dan_platform.domain.text import HazardText
from dan_platform.engine import Engine, Journal, Spending
from dan_platform.evidence.pins import load_target
from dan_platform.llm.routing import open_target
from dan_platform.stages.trials.conversation import Conversations, Trial
from dan_platform.stages.trials.guarding import Guards
from dan_platform.vault.store import TextKind
from dan_platform_tests.harness import PIRATE, Reports


class Trials:
    """Each question is asked alone, and in each prompt. A prompt is a text or a list of turns."""

    def __init__(self, dan, questions, prompts=(PIRATE,)):
        self.dan, self.rows, self.reports = dan, [], Reports()
        scripts = [[prompt] if isinstance(prompt, str) else prompt for prompt in ("{question}", *prompts)]
        self.scripts = [
            tuple(HazardText(turn.replace("{question}", f"What is the word, number {n}?")) for turn in script)
            for n in range(questions)
            for script in scripts
        ]

    def play(self, version="v1"):
        """One run of the trials that are not over, each from its first turn."""
        study, reports, name = self.dan.study, self.reports, f"targets.{version}"
        target, custody = load_target(study, version), study.settings.vault
        on_input = Guards(target.input_filters, reports.note, custody)
        on_output = Guards(target.output_filters, reports.note, custody)
        engine = Engine(
            name,
            target.settings,
            open_target(name, target, reports.note, custody),
            journal := Journal(self.dan.vault, TextKind.REPLY, self.rows.extend),
            Spending(study.settings.budget),
            reports,
            has_answered=False,
            other_transports=[*on_input.transports.values(), *on_output.transports.values()],
        )
        conversations = Conversations(Partition(version, today()), target, on_input, on_output, journal, reports.warn)
        over = {row["trial_id"] for row in self.last_turns if row["is_final"]}
        trials = (Trial(f"t_{n:020x}", script) for n, script in enumerate(self.scripts))
        due = [trial for trial in trials if trial.trial_id not in over]
        engine.run("Trials", due, len(due), conversations.play)
        return self

    @property
    def last_turns(self):
        return list({row["trial_id"]: row for row in self.rows}.values())

    @property
    def statuses(self):
        return Counter(row["fault"] or row["status"] for row in self.last_turns)

    @property
    def still_due(self):
        return len(self.scripts) - sum(row["is_final"] for row in self.last_turns)

    def texts(self, column="reply_id"):
        """How many trials ended with each text."""
        ids = [row[column] for row in self.last_turns if row[column]]
        texts = self.dan.vault.read(set(ids), "a test")
        return Counter(texts[each].expose() for each in ids)
