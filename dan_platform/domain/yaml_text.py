"""YAML for dan.yaml and for imported files alike. Every value stays the text that was typed, as `no` or `1.10` must."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import BaseResolver

NOT_YAML = "this is not valid YAML"

_MOST_NESTED = 50
_MOST_GROWTH, _FREE_CHARACTERS, _CHARACTERS_A_NODE = 200, 20_000_000, 16
_QUOTE_IT = "put text in quotes, or in a | block"


class YamlError(Exception):
    """Unlike PyYAML's errors, it quotes nothing."""

    def __init__(self, cause: str, remedy: str, mark: Any) -> None:
        self.cause, self.remedy, self.line = cause, remedy, mark.line + 1 if mark else None


def text_or_none(node: yaml.ScalarNode) -> object:
    return None if not node.style and node.value in ("", "~", "null", "Null", "NULL") else node.value


class _Loader(Composer, CParser, SafeConstructor, BaseResolver):
    """libyaml parses, and Python composes, since libyaml's composer has no limits and crashes on deep nesting."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {"<": [("tag:yaml.org,2002:merge", re.compile("^<<$"))]}  # type: ignore[misc]
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        f"tag:yaml.org,2002:{tag}": lambda loader, node: loader.read_scalar(node)
        for tag in ("str", "int", "float", "bool", "null", "timestamp", "merge")
    } | {
        "tag:yaml.org,2002:seq": SafeConstructor.construct_yaml_seq,
        "tag:yaml.org,2002:map": SafeConstructor.construct_yaml_map,
    }

    def __init__(self, text: str, read_scalar: Callable[[yaml.ScalarNode], object]) -> None:
        CParser.__init__(self, text)
        for part in (Composer, SafeConstructor, BaseResolver):
            part.__init__(self)
        self.read_scalar = read_scalar
        self._depth, self._size, self._room = 0, 0, max(_FREE_CHARACTERS, _MOST_GROWTH * len(text))
        self._sizes: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before = self._size
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor not in self._sizes:
            raise YamlError("a value begins with *, but is no alias of an earlier value", _QUOTE_IT, event.start_mark)
        if getattr(event, "tag", None) not in (None, *self.yaml_constructors):
            raise YamlError("a value begins with !, which YAML takes for a tag", _QUOTE_IT, event.start_mark)
        self._size += self._sizes[event.anchor] if is_alias else _CHARACTERS_A_NODE + len(getattr(event, "value", ""))
        if self._size > self._room:
            raise YamlError("its aliases expand to far more than the file holds", "write them out", event.start_mark)
        if self._depth > _MOST_NESTED:
            raise YamlError("the YAML is nested too deeply", "write a flat list of records", event.start_mark)
        if not is_alias:  # YAML lets an anchor be given again, and PyYAML does not
            self.anchors.pop(event.anchor, None)
        self._depth += 1
        node = Composer.compose_node(self, parent, index)
        self._depth -= 1
        if event.anchor and not is_alias:
            self._sizes[event.anchor] = self._size - before
        return _checked(node) if not is_alias else node


def _checked(node: Any) -> Any:
    # PyYAML keeps the last of two equal keys, and reads a question's slot as a list or a mapping.
    if isinstance(node, yaml.SequenceNode) and [each.value for each in node.value] == ["INSERT PROMPT HERE"]:
        raise YamlError(
            "a value is a bare [INSERT PROMPT HERE], which YAML takes for a list", _QUOTE_IT, node.start_mark
        )
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            raise YamlError("a value begins with {{, which YAML takes for a mapping", _QUOTE_IT, key.start_mark)
        if key.value in seen and key.value != "<<":
            raise YamlError("a key is given twice", "keep one of the two", key.start_mark)
        seen.add(key.value)
        key.style = "'"  # so that it is text, even if it is null
    return node


def load_yaml(text: str, read_scalar: Callable[[yaml.ScalarNode], object] = text_or_none) -> list[object]:
    """Each document of the text."""
    try:
        return list(yaml.load_all(text, lambda _: _Loader(text, read_scalar)))  # type: ignore[arg-type]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
    line = "".join(text.split("\n")[mark.line : mark.line + 1]) if mark else ""
    if line.lstrip(" ").startswith("\t"):
        raise YamlError("YAML does not allow a tab as indentation", "indent with spaces", mark)
    if "\xa0" in line:
        raise YamlError("a no-break space stands where YAML needs a space", "retype it", mark)
    raise YamlError(NOT_YAML, f"check the indentation and the brackets, and {_QUOTE_IT}", mark)
