"""The list of modules in a folder of sentence-transformers, and its Transformer's settings."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from lit_bert.data.io.files import read_json_object, read_text
from lit_bert.errors import UserError

MODULES_FILE = "modules.json"
MODEL_FILE = "config_sentence_transformers.json"
# The Transformer's settings. The earliest versions named the file for the type of model.
SETTINGS_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta")
)
# The keys of that file which lit_bert follows, or which do not change the outputs.
TRANSFORMER_KEYS = ("max_seq_length", "do_lower_case", "unpad_inputs")


@dataclass(frozen=True)
class ListedModule:
    type: str  # A class path. It is only ever compared, never imported.
    path: str  # Its subfolder, or "" for the folder itself.

    @property
    def kind(self) -> str:
        """Such as `Pooling`, wherever a version keeps that class. Others keep their whole path."""
        package, name = self.type.partition(".")[0], self.type.rpartition(".")[2]
        return name if package == "sentence_transformers" else self.type

    def file(self, name: str) -> str:
        return str(PurePosixPath(self.path, name))


@dataclass(frozen=True)
class StatedInputs:
    """How a model's makers prepare its texts."""

    max_length: int
    lowercases: bool  # Whether they lower-case a text before its tokenizer sees it.


def list_modules(root: Path) -> list[ListedModule]:
    """It is empty for a folder that has no list."""
    if not (file := root / MODULES_FILE).is_file():
        return []
    try:
        modules = [ListedModule(x["type"], x["path"]) for x in json.loads(read_text(file))]
    except json.JSONDecodeError as error:
        raise UserError(f"{file}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except (KeyError, TypeError):
        modules = []
    if not modules or not all(isinstance(x, str) for each in modules for x in vars(each).values()):
        raise UserError(f"{file} must list modules, each with a type and a path")
    for module in modules:
        if Path(module.path).anchor or ".." in Path(module.path).parts:
            raise UserError(f"{file} has the path {module.path!r}, which is outside its folder")
    return modules


def readable_modules(root: Path) -> list[ListedModule]:
    """A damaged list must not stop the tasks that do not need it."""
    with suppress(UserError):
        return list_modules(root)
    return []


def encoder_subfolder(root: Path) -> str:
    """Where the Hugging Face files are: in `0_Transformer` in early folders, and now in ""."""
    return next((module.path for module in readable_modules(root)[:1]), "")


@dataclass(frozen=True)
class ModuleConfig:
    """One JSON file, whose errors name the file and the key."""

    file: Path
    values: Mapping[str, Any]

    @classmethod
    def read(cls, file: Path, required: bool = False) -> "ModuleConfig":
        if required and not file.is_file():
            raise UserError(f"{file} is missing, but {MODULES_FILE} lists its module")
        return cls(file, read_json_object(file) if file.is_file() else {})

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """A value of that type. Every number in these files is a size."""
        if (value := self.values.get(key)) is None:
            return default
        if type(value) is not kind or (type(value) is int and value < 1):
            wanted = {int: "a whole number above 0", bool: "true or false", str: "a string"}
            raise self.refusal(key, f"it must be {wanted.get(kind, 'an object')}")
        return value

    def refusal(self, key: str, reason: str) -> UserError:
        return UserError(f"{self.file} has {key} {self.values.get(key)!r}; {reason}")

    def refuse_others(self, known: Collection[str], usual: Mapping[str, Any]) -> None:
        """Any other key must be unset, or have its `usual` value."""
        for key, value in self.values.items():
            if value and key not in known and value != usual.get(key):
                raise self.refusal(key, "lit_bert does not support that")


def transformer_config(folder: Path) -> ModuleConfig:
    files = [folder / name for name in SETTINGS_FILES]
    return ModuleConfig.read(next(filter(Path.is_file, files), files[0]))
