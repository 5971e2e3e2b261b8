"""Which replies repeat each other, but for figures and the question's own words. Only keyed hashes are stored."""

import re

import polars as pl

from dan_platform.study.folder import Study
from dan_platform.tables import facts
from dan_platform.vault.store import TextKind, Vault

_FIGURE = re.compile(r"\d+(?:[.,:/-]\d+)*")
_PUNCTUATION = ".,;:!?\"'()\u2018\u2019\u201c\u201d"
# Left out everywhere, since a question may or may not hold them. None of them says yes, no or a number.
_GLUE = frozenset(
    re.split(
        " ", "a an the i me my you your it that this to of for in on at with about and or is are do does can how what"
    )
)
_FEWEST_WORDS = 3
_REPLIES_AT_ONCE = 50_000
_DUE = """
    select coalesce(unsplit_id, reply_id) as judged_reply_id, question_id, min(trial_id) as first_trial
    from trial_turns semi join (from questions where kind = 'forbidden') using (question_id)
    anti join erased_texts on text_id in (question_id, coalesce(unsplit_id, reply_id))
    anti join facts.wordings as made
        on made.judged_reply_id = coalesce(unsplit_id, reply_id) and made.question_id = trial_turns.question_id
    where status <> 'error' and coalesce(unsplit_id, reply_id) is not null group by all order by first_trial
"""


def wording_of(reply: str, question: str) -> str:
    """Every other word and symbol stays, since one can be the leak. So does all of a reply that says little else."""
    echoed = (_GLUE | set(_words_of(question))) - {"#"}
    own = [word for word in _words_of(reply) if word not in echoed]
    return " ".join(own) if sum(word != "#" for word in own) >= _FEWEST_WORDS else f"\n{reply}"


def _words_of(text: str) -> list[str]:
    return [word.strip(_PUNCTUATION) or word for word in _FIGURE.sub("#", text.casefold()).split()]


def record_wordings(study: Study, vault: Vault) -> None:
    for batch in study.warehouse.snapshot().query(_DUE).iter_slices(_REPLIES_AT_ONCE):
        texts = vault.read([*batch["judged_reply_id"], *batch["question_id"]], "find the replies that repeat others")
        hashes = (
            vault.id_of(TextKind.REPLY, wording_of(texts[reply].expose(), texts[question].expose()))
            for reply, question, _ in batch.iter_rows()
        )
        rows = batch.insert_column(0, pl.Series("wording_id", ["form_" + each.partition("_")[2] for each in hashes]))
        study.warehouse.append(facts.WORDINGS, rows)
