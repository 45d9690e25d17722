"""Every released option, built-in config and public name still exists, and means the same."""

import importlib

import pytest

from tests.released import observe
from tests.released.cases import OTHER_COMMANDS, PUBLIC_MODULES, TASK_COMMANDS, TASKS
from tests.released.compare import assert_matches


@pytest.mark.parametrize("task", TASKS)
def test_options_keep_their_names_and_defaults(expected, task):
    actual = {name: observe.settings(name, "-c", f"task/{task}") for name in TASK_COMMANDS[task]}
    if task == "embed":  # An embedder now gives these two. Any other model gets the old values.
        for settings in actual.values():
            assert settings["model.pooling"] is None and settings["model.layers"] is None
            settings |= {"model.pooling": "mean", "model.layers": -1}
    assert_matches(actual, expected["defaults"][task], tolerance=0)


@pytest.mark.parametrize("folder", ["variant", "size", "trainer", "recipes"])
def test_built_in_configs_set_the_same_values(expected, folder):
    stored = {name: x for name, x in expected["configs"].items() if name.startswith(f"{folder}/")}
    assert stored
    assert_matches({name: observe.config_settings(name) for name in stored}, stored, tolerance=0)


@pytest.mark.parametrize("command", OTHER_COMMANDS)
def test_the_other_commands_keep_their_options(expected, command):
    assert set(observe.flags(command)) >= set(expected["flags"][command])


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_public_names_remain(expected, name):
    module = importlib.import_module(name)
    released = expected["names"][name]
    assert set(module.__all__) >= set(released)
    assert [each for each in released if not hasattr(module, each)] == []


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *(("classify", "Classify"), ("classify_data", "ClassifyData"), ("embed", "Embed")),
        *(("lm", "LM"), ("pretrain", "Pretrain"), ("segment", "Segment"), ("tag", "Tag")),
        *(("seq2seq", "Seq2Seq"), ("span", "SpanQA")),
    ],
)
def test_a_task_is_still_in_the_module_that_defined_it(module, name):
    found = getattr(importlib.import_module(f"lit_bert.tasks.{module}"), name)
    assert found is getattr(importlib.import_module("lit_bert.tasks"), name)
