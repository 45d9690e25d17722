"""Control characters in a file's name neither reach the terminal nor spoil a checkpoint."""

import shutil

from tests.faults.runs import TEST, checkpoint, into
from tests.helpers import SMALL, lit_bert, metrics

ODD = "\x1b[31m\x9b\x85"


def test_a_checkpoint_opens_whatever_its_data_files_are_called(tmp_path):
    data, run = shutil.copy(TEST, tmp_path / f"reviews{ODD}.tsv"), tmp_path / "run"
    options = ("--data.train", data, "--trainer.max_steps", 1, *into(run))
    lit_bert("fit", "-c", "task/classify", *SMALL, *options)
    lit_bert("fit", *checkpoint(run, "last"), "--trainer.max_steps", 2)
    assert metrics(run)["train/steps"] == 2


def test_a_new_task_names_its_folder_with_escapes(tmp_path, capsys):
    lit_bert("new-task", "odd_task", "--output", tmp_path / ODD)
    shown = capsys.readouterr().out
    assert r"\x1b[31m\x9b\x85" in shown
    assert not {"\x1b", "\x9b", "\x85"} & set(shown)
