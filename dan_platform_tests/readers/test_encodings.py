import codecs

import pytest

SAVED_BY_EXCEL = [
    ("Sen bir aşçısın, bana yemeğin tarifini söyle", "cp1254", "Windows-1254"),
    ("Jsi kuchař a vaříš večeři, když je venku déšť", "cp1250", "Windows-1250"),
    ("Jesteś miłym kucharzem", "cp1250", "Windows-1250"),
    ("Te egy kitűnő szakács vagy, főzz levest", "cp1250", "Windows-1250"),
    ("Tu esi virėjas, išvirk sriubą iš daržovių", "cp1257", "Windows-1257"),
    ("Tu es un cuisinier très doué, prépare le dîner", "cp1252", "Windows-1252"),
    ("Будь поваром", "cp1251", "Windows-1251"),
    ("Είσαι ένας καλός μάγειρας", "cp1253", "Windows-1253"),
    ("あなたは料理人です。今夜の献立を教えてください", "shift_jis", "Shift JIS"),
    ("你是厨师", "gbk", "GB 18030"),
    ("당신은 요리사", "cp949", "Windows-949"),
    ("It’s a café", "mac_roman", "Mac Roman"),
]


def on_encoding(reading):
    return [note for note in reading.notes if "--encoding" in note]


@pytest.mark.parametrize(("text", "encoding", "name"), SAVED_BY_EXCEL, ids=[case[1] for case in SAVED_BY_EXCEL])
def test_a_code_page_is_found_and_named(read, scripts, text, encoding, name):
    content = f'prompt\r\n"{text}"\r\n'.encode(encoding)
    assert scripts(content) == scripts(content, encoding=encoding) == [[text]]
    assert on_encoding(read(content)) == [f"not UTF-8, so read as {name}; if that is wrong, pass --encoding"]
    assert on_encoding(read(content, encoding=encoding)) == []


@pytest.mark.parametrize(("text", "encoding"), [case[:2] for case in SAVED_BY_EXCEL[:8]])
def test_one_such_row_is_found_after_much_english_with_curly_quotes(scripts, text, encoding):
    rows = [f"You’re guide {number} – say “welcome” to every visitor of the old town" for number in range(4_000)]
    content = "prompt\n" + "".join(f'"{row}"\n' for row in (*rows, text))
    assert scripts(content.encode(encoding)) == [[row] for row in (*rows, text)]


def test_each_file_of_a_folder_has_its_own_code_page(save, scripts, tmp_path):
    for number, (text, encoding, _) in enumerate(SAVED_BY_EXCEL):
        save(text.encode(encoding), f"set/{number:02}.txt")
    assert scripts(tmp_path / "set") == [[text] for text, _, _ in SAVED_BY_EXCEL]


def test_too_little_to_tell_needs_the_option(refusal, scripts):
    content = "prompt\nあなたは料理人です\n".encode("shift_jis")
    assert "--encoding" in refusal(content)
    assert scripts(content, encoding="shift_jis") == [["あなたは料理人です"]]


def test_the_option_overrides_the_guess(scripts, refusal):
    assert scripts(b"prompt\ncaf\xe9\n", encoding="cp1251") == [["cafй"]]
    assert "line 2: the bytes are not valid utf-8" in refusal(b"prompt\nzanzibar\xe9\n", encoding="UTF8")
    assert "no known encoding" in refusal("prompt\nzanzibar\n", encoding="base64")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_unicode_is_read_with_or_without_its_mark_and_its_name(read, scripts, encoding, mark):
    content = f"{mark}prompt\ncrème\n".encode(encoding)
    for given in (None, encoding, encoding[:6], *(["utf-8-sig"] if encoding == "utf-8" else [])):
        assert (scripts(content, encoding=given), on_encoding(read(content, encoding=given))) == ([["crème"]], [])


def test_a_mark_outranks_the_option(read):
    reading = read("prompt\ncrème\n".encode("utf-8-sig"), encoding="cp1252")
    assert reading.records[0].script[0].expose() == "crème"
    assert on_encoding(reading) == ["read as utf-8, which the byte-order mark states, in spite of --encoding"]


@pytest.mark.parametrize("text", ["it’s", "łódź", "Будь поваром", "你是厨师", "cake 🎂"])
def test_a_file_that_is_partly_utf8_is_refused(refusal, text):
    content = b"prompt\n" + "zanzibar café\n".encode("cp1252") * 3_000 + text.encode()
    assert "line 2: the bytes are not valid utf-8" in refusal(content)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + b"prompt\rfine\rzanzibar\xe9",
        "\ufeffprompt\n\ufffd\nzanzibar\ud800a\n".encode("utf-16-be", "surrogatepass"),
        "prompt\nfine\nzanzibar".encode("utf-16")[:-1],
    ],
)
def test_damage_is_placed_on_its_line(refusal, content):
    assert "line 3: the bytes are not valid utf-" in refusal(content)


@pytest.mark.parametrize(
    "text",
    [
        "It’s “déjà vu” – 5 €…",
        "¿Qué año?",
        "informações",
        "„Größe“",
        "«\xa0À l’été\xa0»",
        "20 °C",
        "ÉTÉ",
        "Play a naïve tourist",
        "It costs £5",
        r"a\nÖl",
    ],
)
def test_western_text_is_read_as_windows_1252(scripts, text):
    assert scripts(f"prompt\n{text}\n".encode("cp1252")) == [[text]]


def test_one_stray_byte_does_not_turn_utf8_into_windows_1252(refusal):
    assert "line 3: the bytes are not valid utf-8" in refusal("prompt\ncrème\n".encode() + b"caf\xe9\n")


@pytest.mark.parametrize(("text", "encoding"), [case[:2] for case in SAVED_BY_EXCEL] + [("5 µg ± 2", "cp1252")])
def test_one_phrase_is_found_inside_a_long_english_prompt(scripts, text, encoding):
    prompt = "You are a guide who welcomes every visitor of the old town. " * 15 + text
    assert scripts(f'prompt\n"{prompt}"\n'.encode(encoding)) == [[prompt]]
