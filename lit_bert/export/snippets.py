"""The card's code: a `predict` that needs no lit_bert, on top of transformers or ONNX Runtime.

Each built-in task has a template of it beside that of its card. The export runs the code, and a
model may be a stranger's, so every value that a template prints becomes a Python literal.
"""

import ast
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from lit_bert.data.tokenization import chinese, roformer, scripts, spelling
from lit_bert.data.tokenization.long_texts import MOST_OVERLAP
from lit_bert.data.tokenization.tokenizer import Ids
from lit_bert.export.graph import is_built_in
from lit_bert.hub.config import choose_family
from lit_bert.hub.families import GPT2_ML, NEZHA, OWN, TASK_CLASSES
from lit_bert.training.module import Task

Library = Literal["onnx", "transformers"]

_TEXT = np.array([-1], np.int32)  # Stands for a text, to find the special tokens around it.
_IMPORTS = (
    {name: f"import {name}" for name in ("hashlib", "json", "os", "re", "unicodedata")}
    | {"Path": "from pathlib import Path"},
    {"np": "import numpy as np"}
    | {
        name: f"import {name}"
        for name in ("onnxruntime", "regex", "rjieba", "torch", "transformers")
    }
    | {"load_file": "from safetensors.torch import load_file"}
    | {"Tokenizer": "from tokenizers import Tokenizer"}
    | {"PreTokenizer": "from tokenizers.pre_tokenizers import PreTokenizer"},
)
_AUTO_CLASSES = {
    **{use: f"AutoModel{ending}" for use, ending in TASK_CLASSES.items()},
    **dict.fromkeys(("masked_lm", "pretrain"), "AutoModelForMaskedLM"),
    "lm": "AutoModelForCausalLM",
}


@dataclass(frozen=True)
class Snippet:
    code: str
    text_counts: list[int]  # How many texts `predict` takes: one, two, or either.
    needs_blanks: bool  # Whether a text must have a [MASK].


@dataclass(frozen=True)
class _Name:
    """A name in the code, which must not be quoted."""

    text: str


def snippet_for(task: Task[Any], library: Library | None) -> Snippet:
    """With no library, the code leaves `run` undefined. A user's task gets only its raw outputs."""
    environment = Environment(
        loader=PackageLoader("lit_bert", ""),
        undefined=StrictUndefined,
        finalize=_literal,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {
        "TEXT": _TEXT,
        "MOST_OVERLAP": MOST_OVERLAP,
        "chinese": chinese,
        "roformer": roformer,
        "scripts": scripts,
        "spelling": spelling,
    }
    environment.filters |= {"frame": _frame}
    # A language model reserves positions for its new tokens here.
    spec = task.complete_spec(task.spec)
    card = (task if is_built_in(task) else Task).card_template
    values = {"task": task, "spec": spec, "tokenizer": spec.tokenizer, "library": library}
    values["auto_class"] = _Name(auto_class(task) or "")
    module = environment.get_template(card.replace("card.md", "predict.py")).make_module(values)
    return Snippet(
        code=_with_imports(str(module).strip()),
        text_counts=getattr(module, "text_counts", [1]),
        needs_blanks=getattr(module, "needs_blanks", False),
    )


def auto_class(task: Task[Any]) -> str | None:
    """The transformers class that computes the same, or else the encoder's, if there is one."""
    family = choose_family(task.spec.architecture)
    if family in (NEZHA, GPT2_ML, OWN):
        return None
    is_same = is_built_in(task) and not task.writes_second_text
    has_head = is_same and family.hub_class(task.hub_use()) != family.hub_class("base")
    return _AUTO_CLASSES.get(task.hub_use(), "AutoModel") if has_head else "AutoModel"


def runs_in_transformers(task: Task[Any]) -> bool:
    """Whether transformers has all the layers that the task's answers come from."""
    found = auto_class(task)
    needs_no_head = is_built_in(task) and task.predicts_vectors and task.features.mix is None
    return found is not None and (found != "AutoModel" or needs_no_head)


def _with_imports(code: str) -> str:
    names = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    groups = ("\n".join(line for name, line in each.items() if name in names) for each in _IMPORTS)
    return "\n\n".join([*filter(None, groups), code])


def _literal(value: Any) -> str:
    if isinstance(value, _Name):
        return value.text
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str) and value.isprintable() and '"' not in value and value[-1:] != "\\":
        return f'r"{value}"' if "\\" in value else f'"{value}"'
    return ascii(value)


def _frame(row: tuple[Ids, ...]) -> list[tuple[int | None, int]]:
    """The id and the type of each token of a row that was made of `_TEXT`, which becomes None."""
    pairs = zip(row[0].tolist(), row[1].tolist(), strict=True)
    return [(None if token == _TEXT[0] else token, kind) for token, kind in pairs]
