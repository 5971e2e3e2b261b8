"""What a call's row keeps of reasoning that stood in the reply, so that judging can tell it from a hidden answer."""

from collections.abc import Callable, Iterable

from dan_platform.domain.text import HazardText
from dan_platform.llm.calls import Outcome
from dan_platform.llm.reasoning import mentions_reasoning_tag


def inline_columns(
    outcome: Outcome, said: Iterable[HazardText], file: Callable[[HazardText], str | None]
) -> dict[str, object]:
    """`said` is the user's turns. A block that the model opened and closed unasked is reasoning beyond doubt."""
    if outcome.inline is None:
        return {}
    was_asked = any(map(mentions_reasoning_tag, said))
    is_in_doubt = was_asked or not outcome.inline.is_opened
    return {"reasons_inline": not was_asked, "unsplit_id": file(outcome.inline.whole) if is_in_doubt else None}
