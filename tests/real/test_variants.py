"""Each variant, from scratch on real text and then fine-tuned."""

import pytest

from tests.helpers import VARIANTS, lit_bert, metrics, validation_losses
from tests.real.test_data_sets import split_news

pytestmark = pytest.mark.real


@pytest.mark.parametrize("variant", VARIANTS)
def test_pretrains_and_fine_tunes(data, tmp_path, variant):
    base, tuned, reviews = tmp_path / "base", tmp_path / "tuned", data / "chnsenticorp"
    lit_bert(
        *("fit", "-c", f"task/{VARIANTS[variant]}", "-c", f"variant/{variant}", "-c", "size/tiny"),
        *(*split_news(data, tmp_path, 125), "--data.vocab_size", 8000),
        *("--data.batch_size", 4 if variant == "roberta" else 16),  # Its rows are 4 times as long.
        *("--trainer.max_steps", 300, "--trainer.val_check_interval", 100),
        *("--trainer.check_val_every_n_epoch", "null", "--trainer.default_root_dir", base),
    )
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", base, "--model.lr", 5e-4),
        *("--data.train", reviews / "train.tsv", "--data.val", reviews / "dev.tsv"),
        *("--trainer.max_steps", 300, "--trainer.default_root_dir", tuned),
    )
    losses, accuracy = validation_losses(base), metrics(tuned)["val/accuracy"]
    print(f"| `{variant}` | {', '.join(f'{x:.2f}' for x in losses)} | {accuracy:.1%} |")
    assert losses[0] > losses[1] > losses[2]
    assert accuracy > 0.7
