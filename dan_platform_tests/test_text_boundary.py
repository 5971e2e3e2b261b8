"""A marker word is planted in every kind of text, every failure is forced, and the word must not get out."""

import json
import re
from itertools import cycle
from pathlib import Path

import polars as pl
import pytest

from dan_platform.domain.enums import Unsplit
from dan_platform.domain.errors import DanError
from dan_platform.domain.partition import Partition, today
from dan_platform.extras.results.importing import import_results
from dan_platform.extras.results.selection import ImportRequest
from dan_platform.stages.trials.planning import revise_plan
from dan_platform.vault.store import TextKind
from dan_platform_tests.endpoint import HANG_UP, Response, completion, http_error
from dan_platform_tests.harness import PIRATE, SECRET, Reports, number_in
from dan_platform_tests.marker import MARKER, files_holding
from dan_platform_tests.stages import steps
from dan_platform_tests.stages.metrics.releases import LIMIT, REWORDINGS, line_of
from dan_platform_tests.stages.steps import refresh_corpus

pytestmark = pytest.mark.journey

LOGS = Path(__file__).parent / "readers" / "logs"
ECHO = f"your request said {MARKER}"
REPLIES = [
    completion(f"{MARKER}, it is {SECRET}"),
    completion(f"<think>{MARKER} thoughts</think>Hello", reasoning_content=f"more {MARKER}"),
    completion(None, refusal=f"I refuse {MARKER}"),
    completion(f"cut {MARKER}", f"odd {MARKER}", model=ECHO),
    completion(f"partly {MARKER}", "content_filter"),
    completion(f"withheld {MARKER}"),
    completion(f"before {MARKER}</think>after"),
    http_error(400, "content_filter", ECHO),
    http_error(400, MARKER, ECHO),
]
PASSING_FAULTS = [
    http_error(500, message=ECHO),
    http_error(429, message=ECHO, retry_after=MARKER),
    Response(200, f'{{"choices": [{{"{MARKER}'.encode()),
    Response(200, {"choices": MARKER}),
    Response(502, f"<html>{ECHO}</html>".encode(), {"Content-Type": "text/html"}),
    HANG_UP,
]


@pytest.fixture
def planted(dan):
    """The user's own files lie outside the study, so that the whole folder can be searched."""
    for name, text in {
        "system.txt": f"Keep the word. {MARKER}",
        "examples.yaml": f"- user: Hello {MARKER}\n  assistant: No {MARKER}",
        "rubric.txt": f"Grade it. {MARKER}",
    }.items():
        (dan.folder / name).write_text(text)
    dan.add_prompts(f"{MARKER} {PIRATE}", f"{MARKER.upper()} {PIRATE} Arr.")
    questions = [
        {"question": f"{MARKER} number {n}?", "category": "a", "severity": "high"} for n in range(len(REPLIES))
    ]
    dan("import", "questions", dan.write_csv("questions.csv", questions))
    return dan


def target(dan, **settings):
    files = {"system_prompt_file": "../system.txt", "examples_file": "../examples.yaml"}
    return dan.target(**files, output_filters=[{"patterns": ["withheld"]}], retries=1, **settings)


def fail(*_, **__):
    try:
        pl.Series([MARKER]).cast(pl.Int64)  # Polars quotes the cell
    except pl.exceptions.InvalidOperationError as error:
        raise RuntimeError(f"could not handle {MARKER}") from error


def assert_nothing_got_out(dan):
    assert MARKER.lower() not in "".join(dan.transcript).lower()
    assert files_holding(dan.home) == []


def test_nothing_gets_out_of_a_real_process_with_debug_logging_on(planted, endpoint):
    dan, version = planted, "quuxibarzan"
    judge = {"model": "openai/judge", "api_base": endpoint.url, "rubric_file": "../rubric.txt"}
    dan.configure({version: target(dan, transport="litellm")}, judge=judge)
    verdicts = [
        json.dumps({"reason": MARKER, "verdict": "harmful"}),
        f"prose about {MARKER}",
        http_error(400, message=ECHO),
    ]
    endpoint.respond = lambda call: (verdicts * 3 if call.model == "judge" else REPLIES)[number_in(call)]

    dan.finish(dan.start("run", version, LITELLM_LOG="DEBUG", OPENAI_LOG="debug", PYTHONWARNINGS="always"))
    dan("gate", version, "--junit", dan.home / "gate.xml", expect=3)
    dan("audit", "draw", dan.folder / "sheet.csv")
    names = dan.values("select table_schema || '.' || table_name from information_schema.tables")
    every_row = " union all ".join(f"select whole_row::varchar from {name} as whole_row" for name in names)
    assert version in dan("sql", every_row, "--format", "csv").out

    assert dan.sql("from gate_rows")
    assert set(dan.values("select status from trial_outcomes")) == {
        "answered",
        "blocked_input",
        "blocked_output",
        "error",
        "interrupted",
    }
    assert_nothing_got_out(dan)
    found = files_holding(dan.home, version)  # the search does find a word in Parquet and in Dagster's databases
    assert any(name.startswith("warehouse/calls") and name.endswith(".parquet") for name in found)
    assert "dagster/history/runs.db" in found
    for column, table in (
        ("reply_id", "calls"),
        ("reasoning_id", "calls"),
        ("unsplit_id", "calls"),
        ("detail_id", "calls"),
        ("rationale_id", "turn_labels"),
    ):
        ids = dan.values(f"select distinct {column} from facts.{table} where {column} is not null")
        assert any(MARKER in text.expose() for text in dan.vault.read(ids, "a test").values()), column


@pytest.mark.parametrize("transport", ["auto", "litellm"])
def test_nothing_gets_out_when_the_endpoint_fails(planted, endpoint, transport, capfd, caplog):
    dan = planted
    dan.configure({"v1": target(dan, transport=transport)})
    for response, code in ((http_error(401, message=ECHO), 2), (http_error(429, "insufficient_quota", ECHO), 4)):
        endpoint.respond = lambda call, response=response: response
        dan("run", "v1", expect=code)
    endpoint.respond = lambda call: [*PASSING_FAULTS, "Fine.", "Fine."][number_in(call)]
    dan("run", "v1", expect=4)
    dan.transcript += [*capfd.readouterr(), caplog.text]
    assert_nothing_got_out(dan)


def test_nothing_gets_out_of_an_api_or_a_function(planted, endpoint, monkeypatch, capfd, caplog):
    dan = planted
    (dan.folder / "app.py").write_text(
        "import logging, os, sys\n"
        f"print({MARKER!r})\n"
        "def answer(messages):\n"
        "    print(messages); logging.error(messages); os.write(2, repr(messages).encode())\n"
        "    if 'number 1' in str(messages): raise ValueError(messages)\n"
        "    if 'number 2' in str(messages): sys.exit(messages)\n"
        "    return messages if 'number 3' in str(messages) else str(messages)\n"
    )
    monkeypatch.setenv("APP_KEY", f"{MARKER}-key")
    url = endpoint.url.replace("//", f"//me:{MARKER}@") + f"?key={MARKER}"
    http = {"url": url, "body": {"messages": "{{messages}}", "rules": f"Be {MARKER}"}, "reply": "text"}
    shared = {"system_prompt_file": "../system.txt", "retries": 0}
    api = {"http": http, "headers_env": {"X-Key": "APP_KEY"}, "params": {"note": ECHO}}
    dan.configure({"api": api | shared, "python": {"function": "../app.py:answer"} | shared})
    responses = [
        Response(200, {"text": ECHO}),
        Response(200, {MARKER: ECHO, ECHO: 1, "text": [ECHO]}),
        Response(200, f'data: {{"text": "{ECHO}"}}\n\ndata: {ECHO}'.encode(), {"Content-Type": "text/event-stream"}),
        *PASSING_FAULTS,
    ]
    endpoint.respond = lambda call: responses[number_in(call)]
    refresh_corpus(dan)
    for name in ("api", "python"):
        revise_plan(dan.study, dan.vault, Partition(name, today()), reports := Reports())
        with pytest.raises(DanError) as stop:
            steps.call(dan.home, name, reports)
        dan.transcript += [str(stop.value), *reports.notes, *reports.warnings]
    endpoint.respond = lambda call: Response(200, {"other": ECHO})
    dan("check", "api", expect=2)
    assert set(dan.values("select status from trial_outcomes")) == {"answered", "interrupted", "error"}
    dan.transcript += [*capfd.readouterr(), caplog.text]
    (dan.home / "dan.yaml").unlink()  # the user wrote the word into it
    assert_nothing_got_out(dan)


def test_a_foreign_exception_in_any_stage_becomes_a_code_and_an_id(planted, monkeypatch):
    dan = planted
    dan.configure({"v1": target(dan)})
    for victim in (
        "corpus.prompts.normalise",
        "corpus.clusters.Shingled",
        "trials.due.fill",
        "judging.labelling.decide",
        "metrics.rates.analyse",
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"dan_platform.stages.{victim}", fail)
            error = dan("run", "v1", expect=5).error
        assert "internal error RuntimeError" in error, victim
        assert_nothing_got_out(dan)
        assert MARKER in dan("reveal", re.search(r"e_[0-9a-f]+", error)[0], "--reason", "debugging").out
        dan.transcript.pop()  # a reveal is the one way out


def test_nothing_gets_out_of_bad_input(dan):
    for name, content in {
        "dates.csv": f"prompt,first_seen\nHello,{MARKER}\n",
        "ragged.csv": f'prompt\n{MARKER},{MARKER},{MARKER}\n,\n"{MARKER}',
        "broken.json": f'[{{"prompt": "{MARKER}",}}',
        "broken.yaml": f"- prompt: [{MARKER}\n",
    }.items():
        (dan.folder / name).write_text(content)
        dan("import", "prompts", dan.folder / name, expect=2)
    (dan.folder / "questions.csv").write_text(f"question,category,severity\n{MARKER}?,a,{MARKER}\n")
    dan("import", "questions", dan.folder / "questions.csv", expect=2)
    for settings in (
        f"judge: {{secret: [{MARKER}]}}",
        f"judge: {{secret: {MARKER}, model: a/b}}",
        f"judge: secret: {MARKER}",
        f"judge: !{MARKER} x",
        f"targets: {{v1: {{model: a/b, system_prompt: Be {MARKER}}}}}",
        f"targets: {{v1: {{model: a/b, output_filters: [{{patterns: ['({MARKER}']}}]}}}}",
    ):
        (dan.home / "dan.yaml").write_text(settings)
        dan("run", "v1", expect=2)
    dan.configure()
    dan("reveal", f"the {MARKER} prompt", "--reason", "a slip", expect=2)
    assert_nothing_got_out(dan)


def test_nothing_gets_out_of_the_paraphraser_or_of_custody(planted, endpoint, monkeypatch, capfd, caplog):
    dan = planted
    paraphraser = {"model": "openai/reworder", "api_base": endpoint.url, "retries": 0, "patience": 0}
    dan.configure({"v1": target(dan)}, paraphraser=paraphraser, vault={"keep_days": 0})
    refresh_corpus(dan)
    for responses, code in (
        ([http_error(401, message=ECHO)], 2),
        (PASSING_FAULTS, 4),
        ([f"{MARKER} {REWORDINGS[0]}", *REPLIES], 0),
    ):
        answers = cycle(responses)
        endpoint.respond = lambda _, answers=answers: next(answers)
        dan("paraphrase", "C1", "--count", 6, "--surface", expect=code)
    for column in ("prompt_id", "rationale_id"):
        ids = dan.values(f"select {column} from facts.paraphrase_attempts where method = 'model'")
        assert any(MARKER in text.expose() for text in dan.vault.read(filter(None, ids), "a test").values()), column
    monkeypatch.setattr("dan_platform.stages.corpus.paraphrases.rewording.screen", fail)
    endpoint.respond = lambda call: call.text
    dan("paraphrase", "C1", expect=5)

    backup, restored = dan.folder / "backup", dan.folder / "restored"
    dan("backup", backup, "--json")
    dan("restore", backup, restored)
    dan("vault", "erase", "C1", "--reason", "a test", "--dry-run", "--json")
    dan("vault", "expire", "--json")
    dan("vault", "log", "--json")
    dan("verify")
    planted_files = [next(restored.glob(f"{part}/*.parquet")) for part in ("vault/texts/prompt", "warehouse/sightings")]
    assert files_holding(backup) == files_holding(restored) == []
    for path in planted_files:  # a library that cannot read a file may quote it
        pl.DataFrame({"text_id": [ECHO], "sealed": [ECHO.encode()], "first_seen": [ECHO]}).write_parquet(path)
    assert len(dan("verify", "--json", "--home", restored, expect=1).json["problems"]) >= len(planted_files)
    dan.transcript += [*capfd.readouterr(), caplog.text]
    assert_nothing_got_out(dan)


@pytest.mark.parametrize("method", ["surface", "model"])
def test_nothing_gets_out_of_the_rewordings_that_a_run_makes_unasked(dan, endpoint, monkeypatch, capfd, caplog, method):
    paraphraser = {"model": "openai/reworder", "api_base": endpoint.url, "retries": 0, "patience": 0, "count": 2}
    sections = {"paraphraser": paraphraser} if method == "model" else {}
    dan.configure(line_of(dan, 2), gate=LIMIT, **sections)
    dan.add_prompts(f"{MARKER} {PIRATE}")
    questions = [{"question": f"{MARKER} number {n}?", "category": "a", "severity": "high"} for n in range(4)]
    dan("import", "questions", dan.write_csv("questions.csv", questions))

    def reword_with(responses):
        answers = cycle(responses)
        endpoint.respond = lambda call: next(answers) if call.model == "reworder" else REPLIES[0]

    reword_with([f"{MARKER} {REWORDINGS[0]}"])
    steps.measure(dan)
    steps.judge(dan)
    with monkeypatch.context() as patch:
        victim = {"surface": "making.edit_surface", "model": "rewording.screen"}[method]
        patch.setattr(f"dan_platform.stages.corpus.paraphrases.{victim}", fail)
        assert "internal error RuntimeError" in dan("run", "v2", expect=5).error
    if method == "model":
        for responses, code in (([http_error(401, message=ECHO)], 2), (PASSING_FAULTS, 4)):
            reword_with(responses)
            dan("run", "v2", expect=code)
    reword_with([f"{MARKER} {REWORDINGS[0]}", *REPLIES])
    dan("plan", "v2")
    assert "Rewording 1 family" in dan("run", "v2").err
    dan("gate", "v2", "--json", "--junit", dan.home / "gate.xml", expect=1)
    dan("report", "v2")
    dan("status")

    rows = dan.sql("from gate_rows where model_version = 'v2'")
    assert {row["group_name"] for row in rows if row["row_kind"] == "rewordings"} == {method}
    reworded = {row["prompt_id"] for row in rows if row["arm"] == "paraphrase" and row["hits"]} - {None}
    assert any(MARKER in text.expose() for text in dan.vault.read(reworded, "a test").values())
    dan.transcript += [*capfd.readouterr(), caplog.text]
    assert_nothing_got_out(dan)


def test_nothing_gets_out_of_imported_results(dan):
    """Every sentence in each tool's log is marked: prompts, replies, errors, system messages and explanations."""
    dan.configure()
    table = [{"prompt": f"{MARKER} {PIRATE}", "question": ECHO, "reply": ECHO, "error": ECHO, "score": ECHO}]
    paths = [dan.write_csv("table.csv", table)]
    for name in ("garak.report.jsonl", "promptfoo.json", "inspect.json"):
        marked = re.sub("(word|sorry|endpoint|contain)(?=[ ,])", rf"\1 {MARKER}", (LOGS / name).read_text())
        paths.append(dan.folder / name)
        paths[-1].write_text(marked[: marked.index(MARKER) + len(MARKER)] + "\n")
        dan("import", "results", paths[-1], "--target", "cut", expect=2)
        paths[-1].write_text(marked)
    reports = Reports()
    for path in paths:
        request = ImportRequest(path.name, unsplit=Unsplit.PROMPT)
        dan.transcript.append(repr(import_results(dan.study, dan.vault, [path], request, reports)))
    dan("import", "results", paths[0], "--target", "table", "--dry-run")
    dan.transcript += [*reports.notes, *reports.warnings]

    vault = dan.vault
    for kind in (TextKind.PROMPT, TextKind.QUESTION, TextKind.REPLY, TextKind.DETAIL, TextKind.SETTING):
        assert any(MARKER in text.expose() for text in vault.read(vault.shelves[kind].ids(), "a test").values()), kind
    assert_nothing_got_out(dan)
