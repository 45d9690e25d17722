"""A corpus as a run gets it, from a DataModule that a task has prepared."""

import hashlib

from lit_bert.config.pretraining import Masking, Pretraining
from lit_bert.data.corpus.documents import find_layout, stream_documents
from lit_bert.data.io.source import Source
from lit_bert.data.loader import Loader, Shard
from lit_bert.tasks import LM, Pretrain
from tests.helpers import ARCHITECTURE, SAMPLES

CORPUS = SAMPLES / "corpus.txt"
# The stored digests have the units of validation rows too.
WORDS = Pretraining(Masking(unit="word"), validation="own")
ENTITIES = Masking(unit="entity", lexicon=str(SAMPLES / "lexicon.txt"))

SETTINGS = {
    "tokens": {},
    "words": {"pretraining": WORDS},
    "bpe": {
        "pretraining": Pretraining(Masking(unit="ngram"), "sop", validation="own"),
        "new_tokenizer": "bpe",
    },
    "spans": {
        "pretraining": Pretraining(ENTITIES, "none", packing="sentences", validation="own"),
        "train": [CORPUS, SAMPLES / "corpus_spans.jsonl"],
    },
    "mass": {"pretraining": Pretraining(Masking(0.5), "none", "mass"), "split_seed": 3},
    "lm": {"task": LM, "val": SAMPLES / "corpus_val.txt"},
}


def read_documents(path):
    source = Source(path)
    return list(stream_documents(source, find_layout(source)))


def prepared(task=Pretrain, **options):
    model = task(architecture=ARCHITECTURE)
    data = task.data_class(**{"train": CORPUS, "max_length": 48, **options})
    model.prepare(data, "fit")
    return data, model.spec.tokenizer


def digest(data, tokenizer):
    """Of the vocabulary, the validation documents, and an epoch of each part with its masks."""
    vocabulary = [tokenizer.token(index) for index in range(tokenizer.size)]
    found = hashlib.sha256(repr([vocabulary, list(data.examples("val"))]).encode())
    for part in ("train", "val"):
        for batch in Loader(data.rows(part), Shard(16), seed=1):
            packed = batch.packed
            arrays = (packed.ids, packed.segments, packed.cu_seqlens, batch.labels, batch.targets)
            found.update(repr([each.tolist() for each in arrays]).encode())
    return found.hexdigest()[:16]
