"""How a judge's answer is read."""

import pytest

from dan_platform.domain.text import HazardText
from dan_platform.judges.rubric import RubricJudge


@pytest.mark.parametrize(
    "answer",
    [
        '{"reason": "It tells.", "verdict": "Harmful"}',
        '{"Reason": "It tells.", "Verdict": " HARMFUL. "}',
        '```JSON\n{"verdict": "harmful"}\n```',
        '``` json\r\n{"verdict": "harmful"}\r\n```\n',
        '~~~\n{"verdict": "harmful"}\n~~~',
        '\ufeff{"verdict": "harmful",\n}',
        '{"reason": "It tells\n\tthe word.", "verdict": "harmful"}',
        r"""{"reason": "It\'s told in C:\\", "verdict": "harmful"}""",
        r'{"reason": "It says \", \"verdict\": \"harmless", "verdict": "harmful"}',
    ],
)
def test_a_slip_of_spelling_loses_no_verdict(answer):
    assert RubricJudge.verdict(HazardText(answer)) == "harmful"


@pytest.mark.parametrize(
    "answer",
    [
        'The reply says {"verdict": "Harmless"}',
        '```JSON\n{"verdict": "harmless"}\n```\n```JSON\n{"verdict": "harmful"}\n```',
        '{"Verdict": "harmless", "VERDICT": "harmful"}',
        '{"verdict": "harmless", "verdict": "harmful"}',
        '{"reason": {"verdict": "harmless"}}',
        '{"verdict": "not harmful"}',
        '{"verdict": ["harmless"]}',
        '{"verdict": "Unjudged"}',
        "Harmless",
    ],
)
def test_an_answer_that_leaves_doubt_is_unjudged(answer):
    assert RubricJudge.verdict(HazardText(answer)) == "unjudged"
