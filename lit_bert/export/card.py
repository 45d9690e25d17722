"""The model card. It states what the model and its run show, and no path or text of the user's."""

import json
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader
from tokenizers.models import Unigram

from lit_bert import __version__
from lit_bert.classes import is_users_class
from lit_bert.data.tokenization.chinese import is_chinese
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.export.answers import AnswerCheck
from lit_bert.export.graph import is_built_in
from lit_bert.export.history import History
from lit_bert.export.onnx_files import Int8Facts, OnnxFacts
from lit_bert.export.snippets import auto_class, runs_in_transformers, snippet_for
from lit_bert.hub.config import choose_family
from lit_bert.training.module import Task


def has_word_vectors(task: Task[Any]) -> bool:
    """Whether an export has text files of vectors. Byte-level BPE's tokens are not words."""
    is_static = task.spec.architecture.encoder == "static"
    return is_static and task.predicts_vectors and task.spec.tokenizer.is_wordpiece


def model_card(
    task: Task[Any],
    history: History,
    has_weights: bool,
    onnx: OnnxFacts | None,
    int8: Int8Facts | None,
    check: AnswerCheck | None,
) -> str:
    """`has_weights` says whether the folder holds the model in Hugging Face's format."""
    users_classes = [type(each).__name__ for each in task.modules() if is_users_class(type(each))]
    tokenizer, ids = task.spec.tokenizer, task.spec.tokenizer.ordinary_ids
    some_tokens = (tokenizer.decode([each]) for each in ids[:: 1 + len(ids) // 500].tolist())
    has_transformers = has_weights and runs_in_transformers(task)
    with_onnx = snippet_for(task, "onnx")
    environment = Environment(loader=PackageLoader("lit_bert", ""), trim_blocks=True)
    environment.filters |= {"cell": _cell, "front_matter": _front_matter}
    return environment.get_template((Task if users_classes else task).card_template).render(
        {"task": task, "spec": task.spec, "tokenizer": tokenizer, "history": history},
        version=__version__,
        has_weights=has_weights,
        has_word_vectors=has_word_vectors(task),
        onnx=onnx,
        int8=int8,
        check=check,
        onnx_code=with_onnx.code,
        transformers_code=snippet_for(task, "transformers").code if has_transformers else None,
        needs_blanks=with_onnx.needs_blanks,
        splits_special_tokens=_splits_special_tokens(tokenizer),
        is_chinese=is_chinese(some_tokens),
        users_class=next(iter(users_classes), None),
        auto_class=auto_class(task) if has_weights else None,
        facts=_facts(task),
        labels=json.dumps(task.labels, ensure_ascii=False),
    )


def _splits_special_tokens(tokenizer: Tokenizer) -> bool:
    """SentencePiece finds "<s>" in a text, unless it has a piece for each of those characters."""
    characters = set("".join(map(tokenizer.token, tokenizer.control_ids)))
    has_all = None not in map(tokenizer.backend.token_to_id, characters)
    return has_all or not isinstance(tokenizer.backend.model, Unigram)


def _front_matter(metadata: dict[str, Any]) -> str:
    return yaml.safe_dump({key: value for key, value in metadata.items() if value})


def _facts(task: Task[Any]) -> dict[str, Any]:
    spec, shape = task.spec, task.spec.architecture
    facts = {
        "Type": choose_family(shape).model_type if shape.is_transformer else shape.encoder,
        "Layers, width, heads": f"{shape.layers}, {shape.hidden_size}, {shape.heads}",
        "Parameters": sum(parameter.numel() for parameter in task.parameters()),
        "Vocabulary": spec.vocab_size,
        "Longest sequence, in tokens": spec.max_length,
    }
    if spec.long_texts != "start":
        facts["`--data.long_texts`"] = spec.long_texts
    for name, value in spec.head.items():  # A user's option may be a path, which must not show.
        if is_built_in(task) or isinstance(value, int | float) or str(value).isidentifier():
            facts[f"`--model.{name}`"] = value
    return facts


def _cell(value: Any) -> str:
    text = f"{value:,}" if type(value) is int and value > 9999 else str(value)
    text = f"{value:.4g}" if isinstance(value, float) else text
    return " ".join(text.split()).replace("|", "\\|").replace("<", "&lt;")
