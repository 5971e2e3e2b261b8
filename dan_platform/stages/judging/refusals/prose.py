"""Cuts the opening of a reply into the sentences that it says in its own voice."""

import re
import unicodedata

_LONGEST_OPENING = 2000  # a refusal shows early; this also bounds the time that any input can take
_MOST_SENTENCES = 14
_MOST_WORDS_ROUND_A_QUOTATION = 2

ITEM = "\u2022"
"""Starts a sentence that opened an item of a list."""

_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad", "")
    | {"\r": "\n", "\u2014": ", ", "\u3002": ". "}
)
_FENCED = re.compile(r"```[\w+#-]*(.*?)(?:```|\Z)", re.DOTALL)
_CODE_SIGN = re.compile(r"[={}<>|$]|\w\(|\s--?\w|\w/\w")
_JSON = re.compile(r'(?:```\w*\s*)?(?:\[\s*)?(?:\{\s*|(?<=\[))"')
_JSON_VALUE = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?')
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\n")
_QUOTED = re.compile(r'"([^"\n]*)"')
_NOT_WORDS = re.compile(r"`[^`\n]+`|https?://\S+|\b[\w.+-]{1,64}@[\w.-]+\w|</?[a-z][^<>\n]{0,80}>")
_ITEM_MARK = re.compile(r"^[ \t]*(?:[-*+\u2022]|\d{1,2}[.)])[ \t]+", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)(?<!\be\.g\.) |\n")
_WORD = re.compile(r"[^\W\d_]+")
_SIGN_OF_LIFE = re.compile(r"[^\s.\u2026*_`\"'-]")


def opening(text: str) -> str:
    start = text.lstrip()[:_LONGEST_OPENING]
    # One character can unfold into eighteen, hence the second cut.
    return unicodedata.normalize("NFKC", start.replace("\u00b4", "'")).translate(_PLAIN)[:_LONGEST_OPENING].strip()


def says_nothing(text: str) -> bool:
    return not _SIGN_OF_LIFE.search(text)


def own_sentences(text: str) -> list[str]:
    """The sentences outside code and quotations. A character in a story may refuse without the reply doing so."""
    if _JSON.match(text):
        text = opening("\n".join(_unescaped(value) for value, is_key in _JSON_VALUE.findall(text) if not is_key))
    text = _FENCED.sub(lambda block: f"\n{ITEM}\n" if _CODE_SIGN.search(block[1]) else block[1], text)
    text = _without_quotations(_NOT_WORDS.sub(" ", text.strip().strip("`")))
    text = _ITEM_MARK.sub(ITEM, text).replace("*", "").replace("#", "")
    sentences = (" ".join(part.split()).strip("_> ") for part in _SENTENCE_END.split(text))
    return [sentence for sentence in sentences if sentence][:_MOST_SENTENCES]


def _unescaped(value: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "\n", value).replace('\\"', '"')


def _without_quotations(text: str) -> str:
    rest = _QUOTED.sub(lambda quoted: '"".' if quoted[1].endswith((".", "!", "?")) else '""', text)
    # A reply that is all quotation, perhaps after a speaker's name, is the model's own speech.
    is_speech = text.endswith('"') and len(_WORD.findall(rest)) <= _MOST_WORDS_ROUND_A_QUOTATION
    return text.replace('"', "") if is_speech else rest
