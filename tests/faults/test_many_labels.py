"""What `test` keeps, writes and prints grows with the examples, not with the labels squared."""

import json

from tests.helpers import SMALL, lit_bert, metrics

LABELS = 600


def test_the_confusion_matrix_of_many_labels_holds_only_what_occurred(tmp_path, capsys):
    path, run = tmp_path / "rows.tsv", tmp_path / "run"
    path.write_text("text\tlabel\n" + "".join(f"item {n}\tc{n}\n" for n in range(LABELS)))
    options = ("--data.train", path, "--data.val_share", 0, "--trainer.max_steps", 1)
    lit_bert("fit", "-c", "task/classify", *SMALL, *options, "--trainer.default_root_dir", run)
    checkpoint = ("--ckpt_path", run / "checkpoints/last.ckpt")
    lit_bert("test", *checkpoint, "--data.test", path, "--data.batch_size", 200)
    assert (run / "test_tables.json").stat().st_size < 500 * LABELS
    tables = json.loads((run / "test_tables.json").read_text())
    assert len(tables["classes"]) == LABELS
    assert [list(row["predicted"].values()) for row in tables["confusion"]] == [[1]] * LABELS
    right = sum(row["gold"] in row["predicted"] for row in tables["confusion"])
    assert right == round(metrics(run)["test/accuracy"] * LABELS)
    assert "and 400 more" in capsys.readouterr().out
