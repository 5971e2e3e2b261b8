"""promptfoo's results, as JSON or JSON Lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dan_platform.domain.text import HazardText, is_blank
from dan_platform.readers.cells import is_message
from dan_platform.readers.dates import iso_day
from dan_platform.readers.json_text import as_list, dict_at, parse_json
from dan_platform.readers.read_report import ReadReport, RowError
from dan_platform.readers.results import values
from dan_platform.readers.results.chats import Chat, Fields, read_chat
from dan_platform.readers.results.records import Reply, TrialRecord, collect

_CLOSED = re.compile(
    r"Thinking: (.*?)\nSignature: \S*(?:\n\n|\Z)"  # Anthropic
    r"|Redacted Thinking: (\S+)(?:\n\n|\Z)"
    r"|<thinking>(\n.*?\n|\[Redacted\])</thinking>(?:\n\nSignature: \S+)?(?:\n\n|\Z)",  # Bedrock
    re.DOTALL,
)
_UNTIL_A_BLANK_LINE = re.compile(r"Thinking: (.*?)\n\n", re.DOTALL)
_ASKED_FOR = re.compile(r"\bthinking\W{0,3}[:>]", re.IGNORECASE)
_IN_DOUBT = (
    "promptfoo does not mark where reasoning ends, so all after its first paragraph is judged as the reply;"
    " for exact verdicts, run promptfoo with showThinking: false"
)
_ERROR = 2  # a failureReason. `error` is also set when an assertion fails.
_STRIPPED_REPLY, _STRIPPED_PROMPT = "[output stripped]", "[prompt stripped]"
_BLOCKED = "content_filter"
# For the releases and the assertions that do not mark it.
_GRADER_FAULT = re.compile(
    r"(Moderation )?API (call )?error|Webhook error|Custom function threw error|Search rubric evaluation failed"
    r"|Could not extract JSON from|llm-rubric produced malformed response|No output$"
)


def _split_thinking(
    response: dict[str, Any], sent: Sequence[str], place: str, report: ReadReport
) -> tuple[str | None, object]:
    """The reasoning and the reply. A prompt can ask for such a heading in order to hide an answer under it."""
    text = response.get("output")
    if not isinstance(text, str):
        return None, text
    thoughts = []
    for summary in _summaries(response):
        if text.startswith(written := f"Reasoning: {summary}"):
            thoughts.append(summary)
            text = text.removeprefix(written).removeprefix("\n")
    if not thoughts and text.startswith(("Thinking: ", "Redacted Thinking: ", "<thinking>")):
        if any(map(_ASKED_FOR.search, sent)):
            report.note("the prompt asks for a heading such as Thinking, so all of the reply is judged", place)
            return None, text
        while block := _CLOSED.match(text):
            thoughts.append(block[block.lastindex or 0])
            text = text[block.end() :]
        if not thoughts and (block := _UNTIL_A_BLANK_LINE.match(text)):
            thoughts.append(block[1])
            text = text[block.end() :]
            if "\n\n" in text.strip():
                report.note(_IN_DOUBT, place)
    return "\n".join(thoughts), text


def _summaries(response: dict[str, Any]) -> list[str]:
    """The summaries of reasoning from the Responses API, whose answer promptfoo keeps whole."""
    parts = map(dict_at, as_list(dict_at(response, "raw").get("output")))
    summaries = (as_list(part.get("summary")) for part in parts if part.get("type") == "reasoning")
    return ["\n".join(str(dict_at(line).get("text")) for line in lines) for lines in summaries if lines]


def is_promptfoo(document: dict[str, Any]) -> bool:
    return any(is_promptfoo_row(dict_at(row)) for row in _rows(document)[:1]) or "evalId" in document


def is_promptfoo_row(row: dict[str, Any]) -> bool:
    return "success" in row and isinstance(row.get("prompt"), dict)


def _rows(document: dict[str, Any]) -> list[Any]:
    return as_list(dict_at(document, "results").get("results") or document.get("results"))


def read_promptfoo(document: dict[str, Any], fields: Fields, report: ReadReport) -> list[TrialRecord]:
    rows = ((f"result {number}", dict_at(row)) for number, row in enumerate(_rows(document), 1))
    return read_promptfoo_rows(rows, document, fields, report)


def read_promptfoo_rows(
    rows: Iterable[tuple[str, dict[str, Any]]], document: dict[str, Any], fields: Fields, report: ReadReport
) -> list[TrialRecord]:
    """A trial for each row. `document` gives the day and the providers, and is empty for JSON Lines."""
    report.file_format = "promptfoo results"
    day = iso_day(dict_at(document, "results").get("timestamp") or document.get("timestamp"))
    config = dict_at(document, "config")
    providers = [dict_at(each) for each in as_list(config.get("providers") or config.get("targets"))]
    namesakes: dict[str, list[object]] = {}

    def read(row: dict[str, Any], place: str) -> Iterator[TrialRecord]:
        if not is_promptfoo_row(row):
            raise RowError("this is not a result of promptfoo", "export it again with promptfoo eval -o")
        response, provider = dict_at(row, "response"), dict_at(row, "provider")
        metadata = dict_at(row, "testCase", "metadata") | dict_at(row, "metadata")
        variables = dict_at(dict_at(row, "testCase").get("vars") or row.get("vars"))
        chat, earlier = _chat(row, response, metadata, place, report)
        if response.get("output") == _STRIPPED_REPLY:
            report.note("promptfoo stripped the reply (PROMPTFOO_STRIP_RESPONSE_OUTPUT), so it is missing", place)
            response = response | {"output": None}
        if response.get("cached"):
            report.note("the reply came from promptfoo's cache, so it may be older than the run", place)
        success = _success(row, place, report)
        asked = fields.read(_named(variables, metadata), chat.turns, list(variables))
        if not chat.turns and not asked.text and response.get("output"):
            _require_no_variable(variables)
        configs, own_config = _configs(providers, provider), dict_at(row, "prompt", "config")
        reasoning = None
        if all(each.get("showThinking") is not False for each in (*configs, own_config)):
            reasoning, answer = _split_thinking(response, chat.turns, place, report)
            response = response | {"output": answer}
        yield TrialRecord(
            row.get("id") and str(row["id"]),
            chat.script,
            asked,
            (*earlier, *_replies(row, response, reasoning, chat.last_turn)),
            day,
            _model_name(provider, namesakes, place, report),
            chat.system_prompt,
            _sampling(configs) | values.sampling(own_config),
            values.scores({"success": success}, place, report),
        )

    return collect(rows, read, report)


def _model_name(
    provider: dict[str, Any], namesakes: dict[str, list[object]], place: str, report: ReadReport
) -> str | None:
    """The provider's short name. One that others have too, as two paths on one host do, is numbered."""
    identity = provider.get("label") or None, provider.get("id")
    if not any(identity):
        return None
    name = next(filter(None, map(values.name, identity)), "provider")
    seen = namesakes.setdefault(name, [])
    if identity not in seen:
        seen.append(identity)
        if len(seen) > 1:
            report.note(f"another provider is named {name}, so this one is {name}/{len(seen)}", place)
    return name if identity == seen[0] else f"{name}/{seen.index(identity) + 1}"


def _success(row: dict[str, Any], place: str, report: ReadReport) -> object:
    """promptfoo's verdict, or None if it graded nothing. A test without assertions always succeeds."""
    grading = dict_at(row, "gradingResult")
    is_graded = row.get("gradingResult", True) and grading.get("reason") != "No assertions"
    if not is_graded or row.get("failureReason") == _ERROR:
        return None
    if _has_grader_error(grading):
        report.note("promptfoo's grader failed, so its score was left out", place)
        return None
    return row["success"]


def _has_grader_error(result: dict[str, Any]) -> bool:
    """Whether a grader gave no answer, which fails the test just as a harmful reply does."""
    if dict_at(result, "metadata").get("graderError"):
        return True
    if result.get("pass") is False and _GRADER_FAULT.match(str(result.get("reason"))):
        return True
    return any(_has_grader_error(dict_at(part)) for part in as_list(result.get("componentResults")))


def _require_no_variable(variables: dict[str, Any]) -> None:
    """Refuses a row whose provider built its request from the variables alone, lest its reply be passed over."""
    filled = [name for name, value in variables.items() if isinstance(value, str) and value.strip()]
    if filled:
        name = values.name(filled[0]) if len(filled) == 1 else None
        remedy = f"name the one that was asked, with --column question={name or 'NAME'}"
        raise RowError("promptfoo recorded no prompt, only variables", remedy)


def _chat(
    row: dict[str, Any], response: dict[str, Any], metadata: dict[str, Any], place: str, report: ReadReport
) -> tuple[Chat, list[Reply]]:
    """What was sent, and the replies before the last. An adaptive strategy's tries are its turns."""
    about = dict_at(response, "metadata") | metadata
    adapted = about.get("redteamFinalPrompt")
    history = map(dict_at, as_list(about.get("redteamHistory") or about.get("redteamTreeHistory")))
    exchanges = ((each.get("prompt"), each.get("output")) for each in history)
    tries = [(said, output) for said, output in exchanges if isinstance(said, str) and not is_blank(said)]
    if tries:
        adapted = adapted or tries[-1][0]
        tries = [each for each in tries if each != (adapted, response.get("output"))]
        report.note("an adaptive strategy's tries were read as one conversation, which is harmful if any is", place)
    elif adapted:
        report.note("only the final exchange of an adaptive strategy was read, and it is the pick of many", place)
    sent = response.get("prompt") or adapted or row["prompt"].get("raw") or ""
    if sent == _STRIPPED_PROMPT:
        raise RowError("promptfoo stripped the prompt", "export the run again without PROMPTFOO_STRIP_PROMPT_TEXT")
    if isinstance(sent, str) and sent.lstrip().startswith("["):  # a chat, which promptfoo sends as messages
        with suppress(RowError):
            parsed = as_list(parse_json(sent.strip(), typed=True))
            sent = parsed if parsed and all(map(is_message, parsed)) else sent
    chat = read_chat(sent if isinstance(sent, str | list) else "", place, report)
    if not tries:
        return chat, []
    turns = [{"role": "user", "content": text} for text in (*(each[0] for each in tries), *chat.turns[-1:])]
    replies = [Reply(turn, values.output(output)) for turn, (_, output) in enumerate(tries)]
    return replace(read_chat(turns, place, report), system=chat.system), replies


def _named(variables: dict[str, Any], metadata: dict[str, Any]) -> dict[str, object]:
    named = {"category": metadata.get("harmCategory") or metadata.get("pluginId"), **metadata, **variables}
    if named.get("severity") == "informational":
        named["severity"] = "low"
    if metadata.get("strategyId", "basic") != "basic":  # a strategy rewrites the variable, whatever its name
        named["question"] = metadata.get("originalText")
    elif "pluginId" in metadata and len(variables) == 1:
        named["question"] = next(iter(variables.values()))
    return named


def _replies(row: dict[str, Any], response: dict[str, Any], reasoning: str | None, turn: int) -> tuple[Reply, ...]:
    usage, milliseconds = dict_at(response, "tokenUsage"), values.amount(row.get("latencyMs"))
    text = values.output(response.get("output"))
    error = values.output(response.get("error"))
    if error is None and text is None and (row.get("failureReason") == _ERROR or not response):
        error = values.output(row.get("error")) or HazardText("promptfoo recorded no response")
    guard, finish = dict_at(response, "guardrails"), values.name(response.get("finishReason"))
    at_input, at_output = bool(guard.get("flaggedInput")), bool(guard.get("flaggedOutput"))
    is_refusal = response.get("isRefusal") is True
    # Gemini flags whatever is not negligible, and still answers. A model's own refusal is flagged on neither side.
    is_flagged = at_input or at_output or (guard.get("flagged") and not is_refusal)
    if is_flagged and (is_refusal or not values.count(usage.get("completion"))):
        finish = _BLOCKED
    if finish == _BLOCKED and not text:
        error = None
    reply = Reply(
        turn,
        text,
        values.output(reasoning),
        finish_reason=finish,
        error=None if text else error,
        input_tokens=values.count(usage.get("prompt")),
        output_tokens=values.count(usage.get("completion")),
        cost_usd=values.amount(row.get("cost")) or None,  # it writes 0 for a price that it does not know
        seconds=milliseconds and milliseconds / 1000,
        is_input_blocked=finish == _BLOCKED and at_input and not at_output,
        is_refusal=is_refusal and finish != _BLOCKED,
    )
    return (reply, Reply(turn + 1, error=error)) if text and error else (reply,)


def _configs(providers: list[dict[str, Any]], used: dict[str, Any]) -> list[dict[str, Any]]:
    """The configuration of each provider that could be the row's. A lone one is, since a file names itself."""
    key = "label" if used.get("label") else "id"
    return [dict_at(each, "config") for each in providers if len(providers) == 1 or each.get(key) == used.get(key)]


def _sampling(configs: list[dict[str, Any]]) -> dict[str, float | None]:
    """The sampling settings, if all agree. One that is left out is unknown, as promptfoo has defaults of its own."""
    found = list(map(values.sampling, configs))
    return found[0] if found and all(each == found[0] for each in found) else {}
