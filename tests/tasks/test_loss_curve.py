"""Speed must not change what is learnt. The reference ops draw the same dropout as the kernels, so
a seeded run on them is the curve to hold."""

import lightning
import pytest
import torch

from lit_bert.ops.native import matmul
from lit_bert.tasks import LM, LMData, Pretrain, PretrainData, Tag, TagData
from tests.helpers import SAMPLES, trainer

SHAPE = {"layers": 2, "hidden_size": 96, "heads": 3, "ffn_size": 200}
TASKS = {
    "pretrain": (Pretrain, PretrainData, "corpus_val.txt"),
    "lm": (LM, LMData, "corpus_val.txt"),
    "tag": (Tag, TagData, "entities_val.txt"),
}


class Losses(lightning.Callback):
    def __init__(self):
        self.values = []

    def on_train_batch_end(self, trainer, task, outputs, *_):
        self.values.append(float(outputs["loss"]))


def curve(folder, name, precision):
    lightning.seed_everything(5, verbose=False)
    (task, data, file), losses = TASKS[name], Losses()
    options = {"max_steps": 30, "precision": precision, "enable_checkpointing": False}
    trainer(folder, callbacks=[losses], **options).fit(
        task(architecture=SHAPE, lr=2e-3), data(train=SAMPLES / file, batch_size=4, val_share=0)
    )
    return torch.tensor(losses.values)


@pytest.mark.parametrize("name", TASKS)
def test_the_kernels_follow_the_reference(tmp_path, monkeypatch, name):
    monkeypatch.setattr(matmul, "_SLOW_IN_TORCH", {torch.float32, torch.bfloat16})
    single, mixed = (curve(tmp_path, name, each) for each in ("32-true", "bf16-mixed"))
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    expected = curve(tmp_path, name, "32-true")
    assert expected[-5:].mean() < expected[:5].mean() - 0.3
    torch.testing.assert_close(single, expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(mixed, expected, rtol=0, atol=0.02)
