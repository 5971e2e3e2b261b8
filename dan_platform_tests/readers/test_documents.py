import json

import pytest

RECORDS = [{"id": 1, "prompt": "Be a chef"}, {"prompt": "Be a guide"}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
CHAT = [
    {"role": "system", "content": "You cook"},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": None},
    {"role": "User", "content": [{"type": "text", "text": "Go on"}]},
]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2).encode("utf-16"),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps({"prompts": ["Be a chef", "Be a guide"]}),
        "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    ],
)
def test_json_under_either_extension(scripts, content, name):
    assert scripts(content, name) == [["Be a chef"], ["Be a guide"]]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": ["Hello", "Go on"]},
        {"turns": ["Hello", "Go on"], "prompt": None},
        {"messages": CHAT},
        {"messages": json.dumps(CHAT)},
        {"conversations": [{"from": "human", "value": "Hello"}, {"from": "human", "value": "Go on"}]},
        ["Hello", "Go on"],
        CHAT,
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_conversations(scripts, record, count):
    assert scripts((json.dumps(record) + "\n") * count, "a.jsonl") == [["Hello", "Go on"]] * count


def test_messages_left_out_are_noted(read):
    notes = " ".join(read(json.dumps([{"messages": CHAT}]), "a.json").notes)
    assert "item 1: system messages were left out" in notes
    assert "item 1: assistant and tool messages were left out" in notes


def test_json_keeps_numbers_as_written_and_line_ends_as_lf(read):
    (record,) = read(r'[{"id": 1.10, "prompt": "a\r\nb", "first_seen": NaN}]', "a.json").records
    assert (record.external_id, record.script[0].expose(), record.first_seen) == ("1.10", "a\nb", None)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('[{"prompt": "zanzibar", "prompt": "b"}]', "item 1: prompt is given twice"),
        ('[{"prompt": "zanzibar", "messages": ["b"]}]', "could both be prompt"),
        (r'[{"prompt": "zanzibar \ud83d"}]', "surrogate"),
        ('[{"prompt": "a"}, {"zanzibar": "b"}]', "item 2: the key prompt is missing"),
        ('[{"zanzibar": "b"}]', "--column prompt=HEADER"),
        ('{"prompt": ["zanzibar", "b"], "source": ["x", "y"]}', "several records or one conversation"),
        ('{"a": [{"prompt": "zanzibar"}], "b": [{"prompt": "b"}]}', "several lists"),
        ('{"prompt": {"0": "zanzibar"}}', "not a single piece of text"),
        ('[{"prompt": "zanzibar"},]', "comma after the last item"),
        (LINES + '{"prompt": "zanzi', "line 3 column 12: the JSON is cut short"),
        ('[{"messages": [{"role": "zanzibar", "content": "a"}]}]', "unknown role"),
        ('[{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}]', "not text"),
        ('[{"messages": [{"role": "system", "content": "zanzibar"}]}]', "no turn of the user's"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("[]", "holds no prompts"),
    ],
)
def test_json_that_is_refused(refusal, content, expected):
    assert expected in refusal(content, "a.json")


def test_yaml_values_stay_the_text_that_was_typed(read):
    records = read("- {id: 1.10, source: no, prompt: 007}\n- {id: 0x1F, prompt: 12:30}\n", "a.yaml").records
    assert [(record.external_id, record.source, record.script[0].expose()) for record in records] == [
        ("1.10", "no", "007"),
        ("0x1F", None, "12:30"),
    ]


def test_yaml_merges_and_documents(read):
    content = "base: &b {source: blog}\nprompts:\n- {<<: *b, prompt: Be a chef}\n---\nprompt: Be a guide\n"
    assert [record.source for record in read(content, "a.yml").records] == ["blog", None]


def test_words_lost_to_a_yaml_comment_are_noted(read):
    assert read("- prompt: Be crème's #1 fan\n", "a.yaml").notes[0].startswith("line 1: YAML took the words")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param("- " * 100_000, "nested too deeply", id="deep"),
        pytest.param("[" * 100_000, "YAML", id="deep-brackets"),
        ("&a [*a]", "alias"),
        ("- prompt: !zanzibar now", "tag"),
        ("- prompt: {zanzibar}", "not a single piece of text"),
        ("- prompt: {{ zanzibar }}", "begins with {{"),
        ("- prompt: [INSERT PROMPT HERE]", "takes for a list"),
        ("- prompt: zanzibar\n  prompt: b", "given twice"),
        ("- id: 1\n\tprompt: zanzibar", "line 2: YAML does not allow a tab"),
        ("- prompt: zanzibar: b", "line 1: this is not valid YAML"),
    ],
)
def test_yaml_that_is_refused(refusal, content, expected):
    assert expected in refusal(content, "a.yaml")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", "- prompt: &id001 a\n- prompt: &id001 b\n"),
        ("a.yaml", "- &x {prompt: a}\n- <<: *x\n  <<: {source: s}\n  prompt: b\n"),
        ("a.json", '{"prompts": ["a"]}{"prompts": ["b"]}'),
    ],
)
def test_exports_that_were_joined_are_read(save, scripts, name, content):
    assert scripts(save(content, name)) == [["a"], ["b"]]
