"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
from collections import Counter

import lightning
import pytest

from lit_bert.registry import TASKS
from tests.helpers import ROOT

PACKAGE = ROOT / "lit_bert"
TREES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_is_at_most_three_classes_below_lightnings(task):
    for kind in (task, task.data_class):
        ours = [each for each in kind.__mro__ if each.__module__.startswith("lit_bert.")]
        assert len(ours) <= 3
        assert [each.__bases__ for each in ours[:-1]] == [(parent,) for parent in ours[1:]]
        assert ours[-1].__base__ in (lightning.LightningModule, lightning.LightningDataModule)


def test_no_two_classes_share_a_name():
    classes = (x for tree in TREES.values() for x in tree.body if isinstance(x, ast.ClassDef))
    counts = Counter(each.name for each in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_lightnings_private_names_are_used_in_one_file():
    def is_private(node):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "lightning":
            return any(alias.name.startswith("_") for alias in node.names)
        is_ours = not isinstance(node, ast.Attribute) or "trainer" not in ast.unparse(node)
        return not is_ours and node.attr.startswith("_") and not node.attr.startswith("__")

    users = {path.name for path, tree in TREES.items() if any(map(is_private, ast.walk(tree)))}
    assert users == {"lightning_internals.py"}


def test_copies_that_do_not_block_go_through_to_device():
    """On MPS they may read a tensor that is gone. `AsyncMax` makes one from CUDA to the host."""
    nodes = ((path, node) for path, tree in TREES.items() for node in ast.walk(tree))
    users = [path.name for path, node in nodes if getattr(node, "arg", "") == "non_blocking"]
    assert sorted(users) == ["interruptions.py", "transfer.py"]
