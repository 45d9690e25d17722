"""The check of a checkpoint's CRCs refuses no whole file, and reads each file once."""

import zipfile

import torch

from lit_bert import load
from lit_bert.archives import is_damaged
from tests.faults.runs import checkpoint, copy_of_run
from tests.helpers import lit_bert, weights


def test_a_checkpoint_without_crcs_opens(tmp_path_factory):
    run = copy_of_run(tmp_path_factory)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(torch.load(run / "checkpoints/last.ckpt"), run / "unchecked.ckpt")
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(run / "unchecked.ckpt") as archive:
        assert archive.testzip()
    torch.testing.assert_close(load(run / "unchecked.ckpt").state_dict(), weights(run))


def test_torchs_old_format_is_not_damaged(tmp_path):
    torch.save({"x": torch.ones(3)}, tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    assert not is_damaged(tmp_path / "old.bin")


def test_resuming_reads_each_checkpoint_once(tmp_path_factory, monkeypatch):
    run, opened, original = copy_of_run(tmp_path_factory), [], zipfile.ZipFile.infolist
    monkeypatch.setattr(
        zipfile.ZipFile, "infolist", lambda self: opened.append(self.filename) or original(self)
    )
    lit_bert("fit", *checkpoint(run, "last"), "--trainer.max_epochs", 3)
    assert opened == [str(run / f"checkpoints/{name}.ckpt") for name in ("last", "best")]
