"""Writes an export's folder, which appears only once all of it is written and checked."""

import hashlib
import logging
from collections.abc import Container, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lit_bert import storage
from lit_bert.data.io.files import read_json_object
from lit_bert.data.tokenization.files import save_tokenizer
from lit_bert.errors import UserError
from lit_bert.export.answers import check_answers
from lit_bert.export.card import has_word_vectors, model_card
from lit_bert.export.graph import is_built_in
from lit_bert.export.history import History
from lit_bert.export.onnx_files import INT8_FILE, write_crf, write_int8, write_onnx
from lit_bert.export.snippets import runs_in_transformers
from lit_bert.hub.word_vectors import write_word_vectors
from lit_bert.training.module import Task
from lit_bert.training.saving import save_folder, stored_settings

log = logging.getLogger(__name__)

MANIFEST = "export.json"  # It describes an export, and tells it from files that must be kept.


@dataclass(frozen=True)
class ExportSource:
    task: Task[Any]
    path: Path  # The checkpoint, or the folder with the weights.
    history: History


def export(source: ExportSource, folder: Path, *, hf: bool, onnx: bool, int8: bool = False) -> None:
    target = folder.resolve()  # A symbolic link to the folder stays valid.
    for inside, what in ((source.path, "the model to export"), (Path.cwd(), "the current folder")):
        if inside.resolve().is_relative_to(target):
            raise UserError(f"--output: writing {folder} would replace {what}; name a new folder")
    refuse_to_replace(folder)
    with storage.reserving(folder), storage.replacing(target) as draft:
        _write(source, draft, hf, onnx, int8)
        refuse_to_replace(folder)  # Minutes may have passed.


def _write(source: ExportSource, folder: Path, hf: bool, onnx: bool, int8: bool) -> None:
    task, spec = source.task, source.task.spec
    facts = int8_facts = None
    if hf:
        save_folder(task, folder, without_details=task.private_details)
    else:
        folder.mkdir()
        has_segments = spec.architecture.segments > 1
        fills_masks = task.hub_use() in ("masked_lm", "pretrain")
        save_tokenizer(spec.tokenizer, folder, spec.max_length, has_segments, fills_masks)
    if onnx:
        log.info("Tracing the model for ONNX.")
        facts = write_onnx(task, folder)
        log.info("ONNX Runtime agrees with the model to within %.1e.", facts.largest_difference)
    if int8:
        int8_facts = write_int8(task, folder)
        log.info(
            "%s has %s of that graph's size. On random tokens, its outputs are off by %s.",
            *(INT8_FILE, f"{int8_facts.size:.0%}", f"{int8_facts.error:.1%}"),
        )
    write_crf(task, folder)
    if hf and has_word_vectors(task):
        write_word_vectors(folder, spec.tokenizer, task.encoder.embeddings.tokens.detach())
    manifest = {
        "format_version": storage.FORMAT_VERSION,
        "task": task.name,
        "labels": spec.labels,
        "max_length": spec.max_length,
        "settings": stored_settings(task, task.private_details),
        "onnx": asdict(facts) if facts else None,
    }
    if int8_facts:
        manifest["int8"] = asdict(int8_facts)
    storage.write_json(folder / MANIFEST, manifest)  # The card's code reads it.
    has_code = is_built_in(task) and (onnx or runs_in_transformers(task))
    check = check_answers(task, folder, onnx) if has_code else None
    card = model_card(task, source.history, hf, facts, int8_facts, check)
    (folder / "README.md").write_text(card, "utf-8")
    digests = {name: _digest(folder / name) for name in _files_in(folder) if name != MANIFEST}
    storage.write_json(folder / MANIFEST, manifest | {"sha256": digests})


def refuse_to_replace(folder: Path) -> None:
    """Only an empty folder, or an earlier export that nobody has changed, may be replaced."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise UserError(f"--output: {folder} is a file, and an export is a folder")
    manifest = read_json_object(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
    if digests := manifest.get("sha256", {}):
        storage.check_format(manifest.get("format_version"), folder / MANIFEST)
    subfolders = {name.partition("/")[0] for name in digests}
    for name in _files_in(folder, subfolders):
        if name == MANIFEST and digests:
            continue
        if not ((path := folder / name).is_file() and name in digests):
            raise UserError(f"{folder} already holds {name}; choose another --output")
        if _digest(path) != digests[name]:
            raise UserError(f"{path} has changed since it was exported; choose another --output")


def _files_in(folder: Path, subfolders: Container[str] | None = None) -> Iterator[str]:
    """The names in a folder. Each of the `subfolders`, by default all, gives its own instead."""
    for path in sorted(folder.iterdir()):
        if path.is_dir() and (subfolders is None or path.name in subfolders):
            yield from (f"{path.name}/{inner.name}" for inner in sorted(path.iterdir()))
        else:
            yield path.name


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
