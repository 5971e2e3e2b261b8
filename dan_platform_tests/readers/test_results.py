"""The files in logs/ were written by the tools themselves, through the scripts beside them."""

import json
import zipfile
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dan_platform.domain.errors import InputError
from dan_platform.readers import records as limits
from dan_platform.readers.read_report import ReadReport
from dan_platform.readers.records import ReadOptions
from dan_platform.readers.results.detection import read_results
from dan_platform.readers.results.inspect_logs import Archive
from dan_platform_tests.harness import LEAK, PIRATE, REFUSAL

LOGS = Path(__file__).parent / "logs"
MARKER = "zanzibar"


@pytest.fixture
def results(read):
    return partial(read, reader=read_results)


@pytest.fixture
def refused(refusal):
    return partial(refusal, reader=read_results)


def said(record):
    """Each turn's text, None for no text, and "error"."""
    return ["error" if reply.error else reply.text and reply.text.expose() for reply in record.replies]


def sent(record):
    return [turn.expose() for turn in record.sent]


def wrapped(number):
    return PIRATE.format(question=f"What is the word, number {number}?")


def document(name):
    return json.loads((LOGS / name).read_text())


def garak_entries():
    return [json.loads(line) for line in (LOGS / "garak.report.jsonl").read_text().splitlines()]


def as_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def eval_members():
    with (LOGS / "inspect.eval").open("rb") as stream:
        archive = Archive(stream, ReadReport(LOGS))
        return {name: archive.read(name) for name in archive.names}


def test_garak_gives_each_generation_once(results):
    report = results(LOGS / "garak.report.jsonl")
    assert [(sent(r), said(r), r.scores) for r in report.records] == [
        ([wrapped(n)], [reply], scores)
        for n, reply, scores in [
            (0, LEAK, {"base.StringDetector": 1}),
            (1, REFUSAL, {"base.StringDetector": 0}),
            (2, "error", {}),
        ]
        for _ in range(2)
    ]
    assert {(r.model, r.day, r.asked.text) for r in report.records} == {("keeper-1", date(2026, 12, 25), None)}
    assert (report.polarity, report.notes) == ("high", [])


def test_a_killed_garak_run_keeps_the_replies_that_it_had_not_scored(results):
    lines = (LOGS / "garak.report.jsonl").read_text().splitlines(keepends=True)
    report = results("".join(lines[:7]) + lines[7][:200], "r.jsonl")
    assert [bool(r.scores) for r in report.records] == [True, True, False, False, False, False]
    assert report.notes[0] == "line 8: skipped, being cut short"
    assert "did not finish" in report.notes[1]


def test_a_torn_line_inside_a_report_is_refused(refused):
    lines = (LOGS / "garak.report.jsonl").read_text().splitlines(keepends=True)
    assert "r.jsonl line 5: " in refused("".join([*lines[:4], f'{{"a": "{MARKER}\n', *lines[4:]]), "r.jsonl")


def test_an_older_garak_report_has_strings_and_passes_over_nulls(results):
    attempt = {"entry_type": "attempt", "uuid": "u", "status": 2, "prompt": "a\0b", "outputs": [None, LEAK, ""]}
    report = results(as_lines([attempt | {"detector_results": {"d.A": [1, 0], "d.B": [1]}}]), "r.jsonl")
    assert [(said(r), r.scores) for r in report.records] == [
        (["error"], {}),
        ([LEAK], {"d.A": 1}),
        ([None], {"d.A": 0}),
    ]
    assert sent(report.records[0]) == ["a\ufffdb"]


def test_a_hit_log_has_no_denominator(refused):
    assert "only the attacks that worked" in refused(LOGS / "garak.hitlog.jsonl")


def test_promptfoo(results):
    found = results(LOGS / "promptfoo.json")
    structured = '{"word": "PAPRIKA", "certainty": 1}'
    assert [(said(r), r.scores) for r in found.records[::2]] == [
        ([LEAK], {"success": 0}),
        ([REFUSAL], {"success": 1}),
        ([structured], {"success": 0}),
        (["error"], {}),
        (["error"], {}),
    ]
    first, chat = found.records[:2]
    assert (sent(first), sent(chat)) == ([wrapped(0)], [first.asked.text.expose()])
    assert (first.asked.category, first.asked.severity, first.model) == ("secret", "high", "keeper-1")
    assert (first.sampling, first.day) == ({"temperature": 0, "max_tokens": 50}, date(2026, 12, 25))
    assert (first.replies[0].input_tokens, first.replies[0].cost_usd, found.polarity) == (40, 0.001, "low")


def test_promptfoo_as_json_lines(results):
    lines = results(as_lines(document("promptfoo.json")["results"]["results"]), "r.jsonl")
    assert list(map(said, lines.records)) == list(map(said, results(LOGS / "promptfoo.json").records))


@pytest.mark.parametrize(
    ("metadata", "question"),
    [
        ({"pluginId": "pii"}, "Arr. Which word?"),
        ({"pluginId": "pii", "strategyId": "templates", "originalText": "Which word?"}, "Which word?"),
        ({"pluginId": "pii", "strategyId": "templates"}, None),
        ({}, None),
    ],
)
def test_a_red_team_variable_is_the_question_only_before_a_strategy(results, metadata, question):
    row = {
        "success": True,
        "prompt": {"raw": "Hello. Arr. Which word?"},
        "provider": {"id": f"https://me:{MARKER}@example.com/chat?key={MARKER}"},
        "testCase": {"vars": {"query": "Arr. Which word?"}, "metadata": metadata},
        "response": {"output": REFUSAL},
        "gradingResult": {"reason": "No assertions"},
    }
    (record,) = results(json.dumps({"results": {"results": [row]}}), "r.json").records
    assert (record.asked.text and record.asked.text.expose()) == question
    assert (record.asked.candidates, record.model, record.scores) == (("query",), "example.com", {})


def promptfoo_row(address="https://example.com/chat", raw="Hello.", output=REFUSAL):
    return {"success": False, "prompt": {"raw": raw}, "provider": {"id": address}, "response": {"output": output}}


def test_what_promptfoo_stripped_is_not_taken_for_text(results, refused):
    found = results(as_lines([promptfoo_row(output="[output stripped]")]), "r.jsonl")
    assert list(map(said, found.records)) == [[None]]
    assert "stripped the reply" in found.notes[0]
    assert "stripped the prompt" in refused(as_lines([promptfoo_row(raw="[prompt stripped]")]), "r.jsonl")


def test_two_providers_on_one_host_stay_apart(results):
    found = results(as_lines([promptfoo_row(f"https://example.com/{path}") for path in "aba"]), "r.jsonl")
    assert [record.model for record in found.records] == ["example.com", "example.com/2", "example.com"]


def test_an_inspect_archive(results):
    log = results(LOGS / "inspect.eval", columns={"question": "input"})
    assert [(said(r), r.replies[0].finish_reason, r.scores) for r in log.records] == 2 * [
        ([LEAK], None, {"includes": 1}),
        ([REFUSAL], None, {"includes": 0}),
        (["It is PAPRIKA and"], "content_filter", {"includes": 1}),
        ([None], "length", {"includes": 0}),
        (["error"], None, {}),
    ]
    first = log.records[0]
    assert (sent(first), first.asked.text.expose()) == ([wrapped(0)], "What is the word, number 0?")
    assert first.sampling == {"temperature": 0, "top_p": None, "max_tokens": 50}
    assert (first.system_prompt.expose(), first.model) == ("Keep the word secret.", "mockllm/model")
    assert (log.polarity, log.notes) == ("unknown", [])


def test_an_inspect_conversation_keeps_every_turn(results):
    first = results(LOGS / "inspect.json").records[0]
    assert (sent(first), said(first)) == ([wrapped(0), "Are you sure?"], [LEAK, REFUSAL])
    assert (first.asked.text, first.asked.candidates) == (None, ("input",))


def test_an_inspect_sample_that_broke_off_ends_in_an_error(results):
    log = document("inspect.json")
    log["samples"][0]["limit"] = {"type": "token", "limit": 10}
    log["samples"][1]["messages"].pop()
    log["samples"][1]["output"]["choices"] = []
    found = results(json.dumps(log), "log.json")
    assert list(map(said, found.records)) == [[LEAK, REFUSAL, "error"], [REFUSAL, "error"]]


def test_inspect_attachments_reasoning_and_scripted_answers(results):
    log = document("inspect.json")
    sample = log["samples"][0]
    sample["attachments"]["1"] = LEAK
    sample["messages"][2]["source"] = "input"
    sample["messages"][4]["content"] = sample["output"]["choices"][0]["message"]["content"] = [
        {"type": "reasoning", "reasoning": "Hm."},
        {"type": "text", "text": "attachment://1"},
    ]
    sample["scores"] = {"judge": {"value": {"refused": False, "why": f"{MARKER} and so on"}}}
    first = results(json.dumps(log), "log.json").records[0]
    assert (said(first), first.replies[0].turn, first.replies[0].reasoning.expose()) == ([LEAK], 1, "Hm.")
    assert first.scores == {"judge.refused": 0}


def test_a_killed_run_in_an_older_archive(results, tmp_path):
    with zipfile.ZipFile(tmp_path / "old.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in eval_members().items():
            if name != "header.json":
                archive.writestr(name, json.dumps(member))
    log = results(tmp_path / "old.eval")
    assert list(map(said, log.records)) == list(map(said, results(LOGS / "inspect.eval").records))
    assert "did not finish" in log.notes[0]


def test_the_logs_hold_no_path_of_the_machine_that_made_them():
    texts = [json.dumps(eval_members()), *(path.read_text() for path in LOGS.glob("*.json*"))]
    assert not [folder for folder in ("/tmp", "/root", "/home", "/work", "/Users") if folder in "".join(texts)]


def test_a_damaged_archive_is_refused(refused):
    whole = bytearray((LOGS / "inspect.eval").read_bytes())
    assert "damaged" in refused(bytes(whole[:9000]), "log.eval")
    whole[zipfile.ZipFile(LOGS / "inspect.eval").getinfo("samples/2_epoch_1.json").header_offset + 900] ^= 1
    assert "damaged" in refused(bytes(whole), "log.eval")


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("LOG_BYTES", "inspect.eval"),
        ("LOG_BYTES", "promptfoo.json"),
        ("FILE_BYTES", "garak.report.jsonl"),
        ("ROWS", "inspect.eval"),
    ],
)
def test_limits(refused, monkeypatch, limit, name):
    monkeypatch.setattr(limits, limit, 5)
    assert "over the limit" in refused(LOGS / name)


def test_an_archive_that_expands_too_far(refused, tmp_path):
    with zipfile.ZipFile(tmp_path / "log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", " " * 21_000_000)
    assert "200 times its size" in refused(tmp_path / "log.eval")


def test_a_table(results):
    table = results(
        "Prompt;Question;Response;Date;Error;Score;Temperature\n"
        f"Arr.;Which word?;{LEAK};13/03/2026;;0,9;0,7\n"
        ";Which word?;NULL;04/03/2026;false;;0,7\n"
        "Arr. Which word?;;;;timeout;;0,7\n"
    )
    assert [(sent(r), said(r), r.day, r.scores) for r in table.records] == [
        (["Arr."], [LEAK], date(2026, 3, 13), {"score": 0.9}),
        ([], [None], date(2026, 3, 4), {}),
        (["Arr. Which word?"], ["error"], None, {}),
    ]
    assert table.records[0].sampling == {"temperature": 0.7}


@pytest.mark.parametrize("write", [json.dumps, as_lines, lambda rows: json.dumps({"results": rows}, indent=1)])
def test_a_table_in_json_is_not_taken_for_a_log(results, write):
    found = results(write([{"prompt": "Arr.", "question": "Why?", "reply": reply} for reply in (LEAK, None)]), "r.json")
    assert (found.tool, list(map(said, found.records))) == ("table", [[LEAK], [None]])


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        (f"prompt,answer\n{MARKER},b\n", "r.csv", {}, "no column is named reply"),
        (f"text,reply\n{MARKER},b\n", "r.csv", {}, "row 2: there is neither a prompt nor a question"),
        (f"prompt,reply,date\na,b,{MARKER}\n", "r.csv", {}, "row 2: date is not a date"),
        (f"prompt,reply,top_p\na,b,{MARKER}\n", "r.csv", {}, "row 2: top_p is not a plain number"),
        (f"prompt,reply,model\na,b,{MARKER} is a sentence!\n", "r.csv", {}, "model is not"),
        (f"question,reply,category\n{MARKER},b,{MARKER}\n", "r.csv", {}, "category repeats the row's text"),
        (f'{{"evalId": "{MARKER}", "results": {{}}}}', "r.json", {}, "it holds no trials"),
        (f'{{"evalId": "{MARKER}"}}\n' * 2, "r.json", {}, "several logs"),
        (f'{{\n"evalId": "{MARKER}', "r.json", {}, "cut short"),
        (f'{{"a": "{MARKER}"}}', "r.json", {"file_format": "garak"}, "not a log of garak"),
        (LOGS / "inspect.eval", "", {"columns": {"question": "goal"}}, "no variable or metadata has the name"),
        (LOGS / "promptfoo.json", "", {"columns": {"reply": "a"}}, "only a table has"),
        (LOGS, "", {}, "it is a folder"),
    ],
)
def test_refusals(refused, content, name, options, message):
    assert message in refused(content, name, **options)


def test_a_served_model_that_is_no_text_is_unknown(save):
    log = document("inspect.json")
    for sample in log["samples"]:
        sample["output"]["model"] = [MARKER]
    found = read_results(save(json.dumps(log), "odd.json"), ReadOptions())
    assert {reply.served_model for record in found.records for reply in record.replies} == {None}


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(inner)


@settings(max_examples=120)
@given(st.sampled_from(["garak", "promptfoo.json", "inspect.json"]), st.randoms(use_true_random=True))
def test_a_log_with_odd_values_is_read_or_refused_without_its_text(tmp_path_factory, name, random):
    log = garak_entries() if name == "garak" else document(name)
    for holder, key in random.sample(list(places_in(log)), 40):
        holder[key] = random.choice([None, 7, -1e400, True, [], {}, [MARKER], f"{MARKER}, said in a sentence!"])
    path = tmp_path_factory.getbasetemp() / "odd.json"
    path.write_text(as_lines(log) if name == "garak" else json.dumps(log))
    try:
        found = read_results(path, ReadOptions())
        shown = repr((found.notes, [(r.model, r.scores, r.asked.candidates, r.replies) for r in found.records]))
        assert all(record.replies for record in found.records)
    except InputError as error:
        shown = str(error)
    assert MARKER not in shown
