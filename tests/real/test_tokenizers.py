"""Published tokenizers give transformers' ids, from each of the files that they come as."""

import shutil

import huggingface_hub
import pytest

from lit_bert.data.tokenization.files import read_tokenizer, save_tokenizer
from lit_bert.errors import UserError
from lit_bert.hub.locate import locate_tokenizer
from tests.data.published import TEXTS, assert_as_in_transformers
from tests.helpers import ROOT, SAMPLES

FILES = (SAMPLES / "corpus.txt", ROOT / "README.md", ROOT / "README.zh.md")
LINES = [*TEXTS, *(line for file in FILES for line in file.read_text("utf-8").splitlines())]
LINES += ["In 1999, 5, 12, or 2,000, came."]


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
        ("albert/albert-base-v2", "spiece.model"),
        ("sentence-transformers/all-mpnet-base-v2", "vocab.txt"),
        ("sentence-transformers/all-mpnet-base-v2", "tokenizer.json"),
        ("answerdotai/ModernBERT-base", "tokenizer.json"),
    ],
)
def test_one_file_alone_gives_the_published_ids(tmp_path, name, file):
    try:
        published = locate_tokenizer(name)
    except UserError as error:
        pytest.skip(str(error))
    shutil.copy(huggingface_hub.hf_hub_download(name, file), tmp_path)
    for config in ("config.json", "tokenizer_config.json"):
        shutil.copy(published / config, tmp_path)
    ours = read_tokenizer(tmp_path)
    assert_as_in_transformers(ours, published, LINES)
    save_tokenizer(ours, tmp_path, 512)
    assert_as_in_transformers(ours, tmp_path, LINES)
