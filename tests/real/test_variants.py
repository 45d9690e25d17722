"""The masker on real text, and each variant from scratch and then fine-tuned."""

import pytest

from lit_bert.config.pretraining import Masking, Pretraining
from lit_bert.data.corpus.corpus import Corpus
from lit_bert.data.corpus.units import UnitFinder
from lit_bert.data.tokenization.files import read_tokenizer
from tests.data.prepared import read_documents
from tests.data.properties import check_masking
from tests.helpers import VARIANTS, lit_bert, metrics, validation_losses
from tests.real.test_data_sets import split_news

pytestmark = pytest.mark.real

NEWS, WIKI = "pretrain_zh_news/CLUECorpusSmall_bert_sampled.txt", "wikitext2/valid.txt"


@pytest.mark.parametrize("unit", ["token", "word", "ngram", "entity"])
@pytest.mark.parametrize(
    ("file", "model"),
    [
        (NEWS, "google-bert/bert-base-chinese"),
        (NEWS, "FacebookAI/xlm-roberta-base"),
        (WIKI, "google-bert/bert-base-uncased"),
        (WIKI, "FacebookAI/roberta-base"),
        (WIKI, "albert/albert-base-v2"),
    ],
)
def test_masking(data, hub, file, model, unit):
    masking = Masking(unit=unit, lexicon=data / "thuocl" if unit == "entity" else None)
    tokenizer = read_tokenizer(hub(model))
    corpus = Corpus(
        read_documents(data / file)[:1000],
        tokenizer,
        None if unit == "token" else UnitFinder(masking),
    )
    shares = check_masking(corpus, tokenizer, Pretraining(masking), max_length=128, epochs=1)
    print(model, unit, *(f"{share:.2%}" for share in shares))


@pytest.mark.parametrize("variant", VARIANTS)
def test_pretrains_and_fine_tunes(data, tmp_path, variant):
    base, tuned, reviews = tmp_path / "base", tmp_path / "tuned", data / "chnsenticorp"
    lit_bert(
        *("fit", "-c", f"task/{VARIANTS[variant]}", "-c", f"variant/{variant}", "-c", "size/tiny"),
        *(*split_news(data, tmp_path, 125), "--data.vocab_size", 8000),
        *("--data.batch_size", 4 if variant == "roberta" else 16),  # Its rows are 4 times as long.
        *("--trainer.max_steps", 300, "--trainer.val_check_interval", 100),
        *("--trainer.check_val_every_n_epoch", "null", "--trainer.default_root_dir", base),
        *(["--pretraining.validation=own"] if VARIANTS[variant] == "pretrain" else []),
        *(["--pretraining.mix.right_to_left=0"] if variant == "unilm" else []),
    )
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", base, "--model.lr", 5e-4),
        *("--data.train", reviews / "train.tsv", "--data.val", reviews / "dev.tsv"),
        *("--trainer.max_steps", 300, "--trainer.default_root_dir", tuned),
    )
    losses, accuracy = validation_losses(base), metrics(tuned)["val/accuracy"]
    assert losses[0] > losses[1] > losses[2]
    assert accuracy > 0.7
