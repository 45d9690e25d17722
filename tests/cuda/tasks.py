"""A small task of each kind, with each head and mask that has code of its own."""

import lightning

from lit_bert import tasks
from lit_bert.config.optimizer import Optimization
from lit_bert.config.pretraining import Pretraining
from tests.helpers import SAMPLES, SHAPE

CORPUS, REVIEWS = SAMPLES / "corpus_val.txt", SAMPLES / "reviews_val.tsv"
SCORES = [("房间很干净", 4.5), ("服务很差", 1.25), ("位置一般", 2.75), ("早餐不错", 3.5)] * 3
MODERN = {"rotary": "halves", "window": 4, "global_every": 2, "gated": True, "block_order": "pre"}
MODERN |= dict.fromkeys(("attention_bias", "ffn_in_bias", "ffn_out_bias", "norm_bias"), False)
TASKS = {
    "pretrain": (tasks.Pretrain, tasks.PretrainData, CORPUS, {}, {}),
    "nezha": (tasks.Pretrain, tasks.PretrainData, CORPUS, {"relative_positions": 8}, {}),
    "modern": (tasks.Pretrain, tasks.PretrainData, CORPUS, MODERN, {}),
    "unilm": (tasks.Pretrain, tasks.PretrainData, CORPUS, {}, {}),
    "gpt2": (tasks.LM, tasks.LMData, CORPUS, {"causal": True, "block_order": "pre"}, {}),
    "classify": (tasks.Classify, tasks.ClassifyData, REVIEWS, {}, {"class_weights": "balanced"}),
    "regress": (tasks.Classify, tasks.ClassifyData, None, {}, {"pooling": "mean"}),
    "tag": (tasks.Tag, tasks.TagData, SAMPLES / "entities_val.txt", {}, {}),
    "span": (
        tasks.SpanQA,
        tasks.SpanData,
        SAMPLES / "questions_val.jsonl",
        {},
        {"unanswerable": True},
    ),
    "seq2seq": (tasks.Seq2Seq, tasks.Seq2SeqData, SAMPLES / "titles_val.tsv", {}, {}),
    "rerank": (tasks.Rerank, tasks.RerankData, SAMPLES / "pairs_val.tsv", {}, {"loss": "listwise"}),
}
# These run no kernel that those above do not, but their losses copy indices from the host.
INDEXING = {
    "infonce": (tasks.Embed, tasks.EmbedData, SAMPLES / "faq_train.csv", {}, {"matryoshka": 8}),
    "cosent": (tasks.Embed, tasks.EmbedData, SAMPLES / "pairs_train.tsv", {}, {}),
    "relate": (tasks.Relate, tasks.RelateData, SAMPLES / "relations_val.jsonl", {}, {}),
}

OBJECTIVES = {
    "nezha": Pretraining(optimizer=Optimization(name="lamb")),
    "unilm": Pretraining(objective="unilm", pairs="none"),
}


def make_task(name, folder, **options):
    lightning.seed_everything(3, verbose=False)
    task, data, file, shape, own = (TASKS | INDEXING)[name]
    if file is None:
        file = folder / "scores.tsv"
        file.write_text("text\tscore\n" + "".join(f"{t}\t{s}\n" for t, s in SCORES), "utf-8")
    objective = {"pretraining": OBJECTIVES[name]} if name in OBJECTIVES else {}
    return {
        "model": task(architecture=SHAPE | shape, **own, **options),
        "datamodule": data(train=file, batch_size=3, **objective),
    }
