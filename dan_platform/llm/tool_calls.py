"""Writes a tool call out as text. Its arguments leave the model as surely as an answer does, so they are judged."""

import json
import re

_PLAIN = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# Further backslashes before a code point come from JSON inside a JSON string.
_ESCAPE = re.compile(r'\\{1,16}u([0-9a-fA-F]{4})|\\(["\\/bfnrt])')


def written_out(call: object) -> str:
    """From the OpenAI chat format. A call of any other shape is written whole."""
    inner = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else call
    if isinstance(inner, dict) and "arguments" in inner:
        return f"{inner.get('name') or ''}({_unescaped(inner['arguments'])})"
    return _unescaped(inner)


def _unescaped(arguments: object) -> str:
    """Not parsed: arguments can be cut short or repeat a key, and none of them may be lost."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else _PLAIN.get(found[2], found[2]), text)
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")  # joins surrogate pairs
