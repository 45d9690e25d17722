"""The options that `validate`, `test` and `predict` take from a trained model's folder."""

import json
from pathlib import Path
from typing import Any

from lit_bert.classes import accepted_options
from lit_bert.data.io.files import is_our_model, read_json_object
from lit_bert.training.module import Task


def trained_arguments(pretrained: str | Path | None, task: type[Task[Any]]) -> list[str]:
    """Arguments that go before the user's, such as the threshold that the model was scored with."""
    folders = [Path(pretrained, inner).expanduser() for inner in ("model", "") if pretrained]
    folder = next(filter(is_our_model, folders), None)
    notes = read_json_object(folder / "config.json")["lit_bert"] if folder else {}
    if notes.get("task") != task.name:
        return []
    options = {
        name: value
        for name, value in notes.get("prediction", {}).items()
        # The parser would import a `class_path`, and a model folder must not choose a module.
        if name in accepted_options(task) and "class_path" not in json.dumps(value)
    }
    return [f"--config={json.dumps({'model': options}, ensure_ascii=False)}"]
