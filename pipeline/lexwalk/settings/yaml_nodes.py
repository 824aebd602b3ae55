"""Typed values from workflows and profiles, with their file and line for error messages."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from lexwalk.errors import InputError
from lexwalk.settings.fields import find_nearest
from lexwalk.settings.paths import expand_home

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class YamlNode:
    """Scalars stay strings, since YAML's implicit types turn 12:00:00 to 43200 and no to False."""

    file: Path
    key: str
    raw: yaml.Node
    line: int

    @classmethod
    def read(cls, file: Path, file_kind: str) -> "YamlNode":
        try:
            with expand_home(file).open("rb") as stream:
                root = yaml.compose(stream, yaml.BaseLoader)
        except OSError as error:
            raise InputError(f"Cannot read the {file_kind} {file}: {error.strerror}.") from None
        except yaml.reader.ReaderError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.YAMLError as error:
            hint = " Use spaces, not tabs." if r"'\t'" in str(error) else ""
            if "\N{NO-BREAK SPACE}".encode() in expand_home(file).read_bytes():
                hint += " It contains no-break spaces (U+00A0). Replace them with spaces."
            raise InputError(f"{file} is not YAML: {' '.join(str(error).split())}.{hint}") from None
        if root is None:
            raise InputError(f"{file} is empty. A {file_kind} consists of `key: value` lines.")
        return cls(file, f"a {file_kind}", root, root.start_mark.line + 1)

    @property
    def location(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    def reject(self, message: str) -> NoReturn:
        raise InputError(f"{self.location}: {message}")

    def get_entries(self, ancestors: tuple[yaml.Node, ...] = ()) -> dict[str, "YamlNode"]:
        """Return a mapping with arbitrary keys. `ancestors` detects cycles of `<<` merges."""
        if not self.is_mapping or self.raw in ancestors:
            self.reject(f"{self.key} must be a mapping of `key: value`, with a space after `:`.")
        entries: dict[str, YamlNode] = {}
        for raw_key, raw_value in self.raw.value:
            line = raw_key.start_mark.line + 1
            key = YamlNode(self.file, "a key", raw_key, line).get_text()
            YamlNode(self.file, key, raw_value, line)._insert_unique(entries, key)
        merged_entries: dict[str, YamlNode] = {}
        for source in reversed(entries.pop("<<").get_items()) if "<<" in entries else ():
            merged_entries |= source.get_entries((*ancestors, self.raw))
        return merged_entries | entries

    def get_fields(self, names: Collection[str]) -> dict[str, "YamlNode"]:
        """Return a mapping whose keys are in `names`. They may be written with hyphens."""
        fields: dict[str, YamlNode] = {}
        for key, node in self.get_entries().items():
            name = key.lstrip("-").replace("-", "_")
            if name not in names:
                suggestion = find_nearest(name, names)
                node.reject(f"{self.key} has no key {key!r}. The nearest is {suggestion!r}.")
            node._insert_unique(fields, name)
        return fields

    def get_items(self, key: str | None = None) -> list["YamlNode"]:
        """Treat a single value as a list of one."""
        if self.is_list and not self.raw.value:
            self.reject(f"{self.key} is an empty list. Add a value, or remove the key.")
        nodes = self.raw.value if self.is_list else [self.raw]
        return [YamlNode(self.file, key or self.key, raw, raw.start_mark.line + 1) for raw in nodes]

    def get_text(self) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            hint = "Quote a string that starts with { or [, or that contains `: `."
            self.reject(f"{self.key} takes one value, not a mapping or a list. {hint}")
        if self.raw.value in ("", "~", "null", "Null", "NULL") and not self.raw.style:
            self.reject(f"{self.key} has no value. Add a value, or remove the key.")
        return self.raw.value.strip()

    def parse_as(self, value_type: Any) -> Any:
        text = self.get_text()
        if value_type is str:
            return text
        if value_type is bool:
            if text.lower() not in _BOOLEANS:
                self.reject(f"{self.key} must be true or false, not {text!r}.")
            return _BOOLEANS[text.lower()]
        if not _NUMBER.fullmatch(text) or (value_type is int and not float(text).is_integer()):
            type_name = "an integer" if value_type is int else "a number"
            hint = " Write decimals with a point, and lists as [a, b]." if "," in text else ""
            self.reject(f"{self.key} must be {type_name}, not {text!r}.{hint}")
        # [20,000] is a list of two, and 1.000 may mean a thousand.
        if re.match(r"0\d", text) or (value_type is int and re.fullmatch(r"\d+\.\d{3}", text)):
            hint = "without thousands separators or leading zeros, and decimals with a point"
            self.reject(f"{self.key} has {text!r}. Write numbers {hint}.")
        return value_type(float(text))

    def parse_choice(self, choices: Collection[str]) -> str:
        if (text := self.get_text()) not in choices:
            suggestion = find_nearest(text, choices)
            self.reject(f"{self.key} cannot be {text!r}. The nearest is {suggestion!r}.")
        return text

    def parse_choices(self, choices: Collection[str]) -> list[str]:
        return [item.parse_choice(choices) for item in self.get_items()]

    def _insert_unique(self, mapping: dict[str, "YamlNode"], key: str) -> None:
        if mapping.setdefault(key, self) is not self:
            self.reject(f"{key} is specified twice. Remove one.")
