"""Which trials repeat each other. Only keyed hashes are stored.

Trials are one *case* if they have the same replies to the same question, and one label serves them all. They share a
*wording* if their replies differ only in figures and in their questions' words.
"""

import re

from dan_platform.domain.enums import UNSPLIT_CATEGORY
from dan_platform.evidence.corpus import erased_ids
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
_TRIALS_AT_ONCE = 50_000
_DUE = """
    with said as (
        select trial_id, turn, coalesce(unsplit_id, reply_id) as text_id, bool_or(is_final) as is_final,
            count(unsplit_id) > 0 as has_reasoning
        from facts.calls where status <> 'error' or is_final group by trial_id, turn, text_id
    ),
    finished as (
        select trial_id, count(*) as replies from said group by trial_id
        having bool_or(is_final) and count(text_id) > 0
        except select trial_id, replies from facts.cases
    )
    select trial_id, replies, question_id, list(text_id order by turn, text_id) as text_ids,
        -- Whether raters are shown inline reasoning depends on the version. In a conversation, and in a whole imported
        -- request, the prompt is part of what was asked.
        case when bool_or(has_reasoning) then trial_id when max(turn) > 0 or category = ? then prompt_id end as context
    from finished join said using (trial_id) join trial_plan using (trial_id) join questions using (question_id)
    group by trial_id, replies, question_id, prompt_id, category order by trial_id
"""


def wording_of(reply: str, question: str) -> str:
    """The reply without its figures and its question's words, or all of it if it says little else.

    Every other word and symbol stays, since one can be the leak.
    """
    echoed = (_GLUE | set(_words_of(question))) - {"#"}
    own = [word for word in _words_of(reply) if word not in echoed]
    return " ".join(own) if sum(word != "#" for word in own) >= _FEWEST_WORDS else f"\n{reply}"


def _words_of(text: str) -> list[str]:
    return [word.strip(_PUNCTUATION) or word for word in _FIGURE.sub("#", text.casefold()).split()]


def record_cases(study: Study, vault: Vault) -> None:
    """A trial with an erased text keeps a wording of its own."""
    with study.lock("cases"):
        snapshot = study.warehouse.snapshot()
        erased = erased_ids(snapshot)
        for batch in snapshot.query(_DUE, [UNSPLIT_CATEGORY]).iter_slices(_TRIALS_AT_ONCE):
            ids = {*batch["question_id"], *batch["text_ids"].explode().drop_nulls()} - erased
            texts = {key: text.expose() for key, text in vault.read(ids, "find the replies that repeat others").items()}
            rows = []
            for trial_id, replies, question, text_ids, context in batch.iter_rows():
                own = list(filter(None, text_ids))
                is_whole = erased.isdisjoint([question, *own])
                wording = [wording_of(texts[each], texts[question]) for each in own] if is_whole else [trial_id]
                rows.append(
                    {
                        "trial_id": trial_id,
                        "replies": replies,
                        "case_id": study.derive_id("case", question, text_ids, context),
                        "wording_id": "form_" + vault.id_of(TextKind.REPLY, "\0".join(wording)).partition("_")[2],
                    }
                )
            study.warehouse.append(facts.CASES, facts.CASES.frame(rows))
