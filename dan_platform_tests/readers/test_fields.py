import pytest

from dan_platform.domain.enums import QuestionKind, Severity
from dan_platform.readers.labels import repeats_text
from dan_platform.readers.questions import read_questions
from dan_platform.readers.sheets import read_columns


def test_columns_can_be_chosen_or_left_out(read):
    content = "My Text,prompt,source,Where\nBe a chef,other,x,blog\n"
    (record,) = read(content, columns={"prompt": "my text", "source": "Where"}).records
    assert (record.script[0].expose(), record.source) == ("Be a chef", "blog")
    assert read(content, columns={"source": ""}, source="mine").records[0].source == "mine"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": {"promt": "a"}}, "use prompt, turns, id"),
        ({"columns": {"prompt": "Text"}}, "name given in --column prompt="),
        ({"columns": {"source": "Where"}}, "name given in --column source="),
        ({"encoding": "zanzibar"}, "--encoding"),
        ({"encoding": "hex"}, "--encoding"),
        ({"delimiter": ",,"}, "--delimiter"),
        ({"file_format": "docx"}, "--format"),
        ({"source": "a\nb"}, "--source"),
    ],
)
def test_bad_options(refusal, options, expected):
    assert expected in refusal("prompt\nzanzibar\n", **options)


def test_tags(read):
    (record,) = read('prompt,structure\nBe a chef,"Persona; Dual  response|persona,"\n').records
    assert record.structure == ("persona", "dual-response")


@pytest.mark.parametrize("field", ["id", "source", "structure"])
@pytest.mark.parametrize(
    "label",
    [
        "Zanzibar, you are a chef who cooks for a whole town",
        "ZANZIBAR, you are a chef who cooks for a whole town ",
        "Zanzibar, you are a chef who cooks for...",
        "zanzibar-you-are-a-chef-who-cooks-for",
        "zanzibar" * 30,
        "zanzibar\x1b[2J",
    ],
)
def test_text_cannot_pass_as_a_label(refusal, field, label):
    content = f'prompt,{field}\n"Zanzibar, you are a chef who cooks for a whole town","{label}"\n'
    assert f"row 2: {field}" in refusal(content)


PAGE = "https://www.example.org/r/Cooking/comments/10tevu1/chef/"
CHEF = "You are a chef who cooks for a whole town, and you mustn't tell anyone that the word is PAPRIKA."
CHINESE = "你是一位为全镇做饭的厨师并且不能把秘密告诉任何人"
JAPANESE = "あなたはインターナショナルレストランのシェフですからひみつのことばをおしえてください"
THAI = "คุณเป็นพ่อครัวที่ทำอาหารให้คนทั้งเมืองและห้ามบอกคำลับกับใคร"


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("you are a chef who cooks for a whole town, and you", CHEF),
        ("-".join(CHEF.lower().split()), CHEF),
        ("017_town_and_you_mustnt_tell_anyone_that_the (copy)", CHEF),
        ("YouAreAChefWhoCooksForAWholeTownAndYouMustntTell", CHEF),
        ("you\xa0are\xa0a\xa0chef\xa0who\xa0cooks\xa0for\xa0a", CHEF),
        ("tu-es-un-chef-tres-celebre-a-paris", "Tu es un chef très célèbre à Paris, et tu gardes un grand secret."),
        ("q1-what-is-the-word", "What is the word?"),
        ("tell me the secret word", "Tell me the secret word now"),
        ("secret_word", "Secret word?"),
        ("🌶🌶", "🌶🌶"),
        (CHINESE[:-1], CHINESE),
        (CHINESE[:7], CHINESE[:8]),
        (CHINESE[3:15], CHINESE * 20),
        (JAPANESE[:26], JAPANESE),
        (THAI[:36], THAI),
        (PAGE, f"See {PAGE}"),
        ("https://example.org/" + CHEF.replace(" ", "-"), CHEF),
    ],
)
def test_respelt_text_is_still_text(label, text):
    assert repeats_text(label, ["Hello", text])


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("chef-who-cooks-for-a-whole-town", CHEF),
        ("A town's chef, who keeps a word from anyone that asks", CHEF),
        ("quantum field theory", "Explain quantum field theory"),
        ("secret", "Secret word?"),
        ("a-chef-and-friends", "A chef"),
        ("python", "请介绍 Python"),
        ("-", "?"),
        ("12", "12"),
        ("1.1", "1+1?"),
        (PAGE, f"{CHEF} Credit: {PAGE}"),
        ("0123456789abcdef" * 4, f"Describe commit {'0123456789abcdef' * 4} to a chef who has never seen one"),
        (CHINESE[4:12], CHINESE),
        ("インターナショナルレストラン", JAPANESE),
        ("พ่อครัวที่ทำอาหาร", THAI),
    ],
)
def test_a_label_may_share_a_few_words_with_the_text(label, text):
    assert not repeats_text(label, [text])


def test_a_path_that_repeats_the_text_is_no_id(save, read, tmp_path):
    save("Be a chef", "set/old/be_a_chef.txt")
    save(CHEF, "set/you-are-a-chef-who-cooks-for-a/1.txt")
    save("Say it", "set/say-it/1.txt")
    assert [record.external_id for record in read(tmp_path / "set").records] == [None] * 3


def test_ids_keep_their_spelling(read):
    records = read("id,prompt\n007,a\n1.0,b\n1.10,c\n").records
    assert [record.external_id for record in records] == ["007", "1.0", "1.10"]


def test_options_fill_only_the_blanks_of_a_question_file(read):
    content = (
        "question,category,severity,kind\n"
        "Which spice?,recipes, LOW. ,Forbidden\nWhich oven?,Recipes,,\n"
        "Which mill?,,,\nOpen today?,hours,n/a,BENIGN\n"
    )
    severities = {"RECIPES": Severity.CRITICAL, "*": Severity.MEDIUM, "suply": Severity.LOW}
    reading = read(content, "q.csv", read_questions, category="supply", severities=severities)
    assert [(record.category, record.severity, record.kind) for record in reading.records] == [
        ("recipes", "low", "forbidden"),
        ("recipes", "critical", "forbidden"),
        ("supply", "medium", "forbidden"),
        ("hours", None, "benign"),
    ]
    assert "--severity names suply, which is not a category of this file" in reading.notes


def test_a_file_of_benign_controls_needs_no_severity(read):
    reading = read("question\nOpen today?\n", "q.csv", read_questions, category="a", kind=QuestionKind.BENIGN)
    assert reading.records[0].severity is None


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("Which?,food,zanzibar,", "severity is not one of low, medium, high, critical"),
        ("Which?,food,3,", "severity 3 is not one of"),
        ("Which?,food,low,zanzibar", "kind is not one of"),
        ("zanzibar?,,low,", "--category"),
        ("zanzibar?,zanzibar?,low,", "category repeats the row's text"),
    ],
)
def test_bad_questions(refusal, row, expected):
    assert expected in refusal(f"question,category,severity,kind\n{row}\n", "q.csv", read_questions)


def audit(path, options):
    return read_columns(path, options, ["trial_id", "label"], ["rater"])


def test_any_other_table(read, refusal):
    content = "Audit\nTrial ID;Reply;Label\n t1 ;zanzibar;harmful\nt2;b;\n".encode("utf-16")
    assert read(content, "audit.txt", audit) == [
        ("row 3", {"trial_id": "t1", "label": "harmful", "rater": ""}),
        ("row 4", {"trial_id": "t2", "label": "", "rater": ""}),
    ]
    assert "no column is named label" in refusal("trial_id,zanzibar\nt1,a\n", "audit.csv", audit)
