"""A resumed run never validates on rows that it has trained on."""

import json
import random
import shutil

import pytest
import torch

from lit_bert.errors import UserError
from lit_bert.tasks import Classify, ClassifyData
from tests.helpers import ARCHITECTURE, SMALL, lit_bert, trainer

WORDS = [f"{a}{b}" for a in "bdfgklmn" for b in ("a", "e", "i", "o", "u")]


def random_rows(count, seed=0):
    draw = random.Random(seed)
    return [(" ".join(draw.sample(WORDS, 5)), draw.choice("xy")) for _ in range(count)]


ROWS = random_rows(100)


def write(path, rows):
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [("text", "label"), *rows]))
    return path


class Recorded(ClassifyData):
    """Tells which texts a run trained on, and which it validated on."""

    def texts_of(self, split):
        return {example.texts[0] for example in self.examples(split)}


def fit(folder, rows, epochs, resume=False, **options):
    data = Recorded(train=write(folder / "train.tsv", rows), batch_size=64)
    checkpoint = folder / "run/checkpoints/last.ckpt" if resume else None
    trainer(folder / "run", max_epochs=epochs, **options).fit(
        Classify(architecture=ARCHITECTURE), data, ckpt_path=checkpoint
    )
    return data


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    return folder, fit(folder, ROWS, 1)


@pytest.fixture
def folder(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


CHANGES = {
    "a row deleted": ROWS[1:],
    "rows added": random_rows(30, seed=1) + ROWS,
    "sorted": sorted(ROWS),
    "labels corrected": [(text, "x" if at < 20 else y) for at, (text, y) in enumerate(ROWS)],
}


@pytest.mark.parametrize("rows", CHANGES.values(), ids=CHANGES)
def test_the_same_rows_stay_held_out(first, folder, rows, messages):
    resumed = fit(folder, rows, 2, resume=True)
    assert resumed.texts_of("val") == first[1].texts_of("val") & {text for text, _ in rows}
    assert resumed.texts_of("train") == {text for text, _ in rows} - resumed.texts_of("val")
    assert messages.text.count("the training data has changed") == 1


def test_nothing_is_held_out_once_the_held_out_rows_are_gone(first, folder, messages):
    left = [row for row in ROWS if row[0] in first[1].texts_of("train")]
    assert not fit(folder, left, 2, resume=True).has_validation
    assert "nothing is held out; give --data.val" in messages.text


def test_a_file_of_only_the_held_out_rows_is_refused(first, folder):
    with pytest.raises(UserError, match="only the examples that the checkpoint held out"):
        fit(folder, [row for row in ROWS if row[0] in first[1].texts_of("val")], 2, resume=True)


def test_rows_that_one_part_of_a_run_trained_on_are_not_held_out_later(folder):
    assert len(fit(folder, ROWS, 2, resume=True, limit_val_batches=0).texts_of("train")) == 100
    assert not fit(folder, ROWS, 3, resume=True).has_validation


def test_an_older_checkpoint_holds_out_only_what_it_can_recognize(first, folder, messages):
    def forget():
        path = folder / "run/checkpoints/last.ckpt"
        checkpoint = torch.load(path, weights_only=True)
        checkpoint["lit_bert"].pop("seen_data", None)
        torch.save(checkpoint, path)

    forget()
    assert fit(folder, ROWS, 2, resume=True).texts_of("val") == first[1].texts_of("val")
    assert "changed" not in messages.text
    forget()
    assert not fit(folder, ROWS[1:], 3, resume=True).has_validation
    assert "the training data has changed" in messages.text


def test_the_commands_say_that_the_data_changed_and_score_the_same_rows(tmp_path, capsys):
    def scored():
        evaluation = json.loads((tmp_path / "run/evaluations/val.json").read_text())
        return evaluation["scores"]["val/loss"]

    train, run = write(tmp_path / "train.tsv", ROWS), tmp_path / "run"
    options = ("--data.train", train, "--trainer.default_root_dir", run)
    lit_bert("fit", "-c", "task/classify", *SMALL, *options, "--trainer.max_epochs", 1)
    loss = scored()
    lit_bert("validate", "--ckpt_path", run / "checkpoints/best.ckpt")
    assert "changed" not in capsys.readouterr().err
    write(train, [*random_rows(40, seed=1), *ROWS])
    lit_bert("validate", "--ckpt_path", run / "checkpoints/best.ckpt")
    assert scored() == pytest.approx(loss)
    capsys.readouterr()
    lit_bert("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", 2)
    assert capsys.readouterr().err.count("it had 100 examples, and has 140") == 1


def test_a_change_is_reported_when_there_is_a_validation_file_too(tmp_path, capsys):
    train, run = write(tmp_path / "train.tsv", ROWS[:80]), tmp_path / "run"
    data = ("--data.train", train, "--data.val", write(tmp_path / "val.tsv", ROWS[80:]))
    options = (*data, "--trainer.default_root_dir", run, "--trainer.max_epochs", 1)
    lit_bert("fit", "-c", "task/classify", *SMALL, *options)
    write(train, [(ROWS[0][0], "y" if ROWS[0][1] == "x" else "x"), *ROWS[1:80]])
    lit_bert("fit", "--ckpt_path", run / "checkpoints/last.ckpt", "--trainer.max_epochs", 2)
    assert "the training data has changed" in capsys.readouterr().err


def test_moving_trained_rows_into_a_validation_file_is_warned_of(folder, messages):
    train, val = write(folder / "train.tsv", ROWS[30:]), write(folder / "val.tsv", ROWS[:30])
    trainer(folder / "run", max_epochs=2).fit(
        Classify(architecture=ARCHITECTURE),
        ClassifyData(train=train, val=val),
        ckpt_path=folder / "run/checkpoints/last.ckpt",
    )
    assert "moved to --data.val may have been trained on" in messages.text
