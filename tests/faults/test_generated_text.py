"""Generated text is written as the training targets were, and scored as it is shipped."""

import json

import pytest

from lit_bert import load
from lit_bert.tasks import Seq2Seq
from tests.helpers import SMALL, lit_bert, metrics

TARGETS = {
    "rates": "利率降至2.75%",
    "price": "只卖3,499元",
    "train": "8:45发车",
    "phone": "iPad 11 上市",
    "film": "电影“归途”上映",
    "hello": "Hi, Tom! Don't go.",
    "mail": 'U.K. e-book "sales"',
    "cafe": "Café in 2021. 5 left",
}
LEARN = [*SMALL, "--model.lr=1e-2", "--model.dropout=0", "--data.val_share=0"]


def fit(folder, task, text, *options, epochs=100):
    (file := folder / ("train.jsonl" if task == "seq2seq" else "train.txt")).write_text(
        text, encoding="utf-8"
    )
    lit_bert(
        *("fit", "-c", f"task/{task}", *LEARN, "--data.train", file, *options),
        *("--trainer.max_epochs", epochs, "--trainer.default_root_dir", folder / "run"),
        *("--trainer.enable_progress_bar=false", "--trainer.check_val_every_n_epoch", epochs),
    )
    return folder / "run"


def as_lines(pairs):
    return "".join(json.dumps({"source": a, "target": b}) + "\n" for a, b in pairs.items())


def write_vocabulary(folder, characters):
    """A lower-case vocabulary without curly quotes, like that of bert-base-chinese."""
    letters = sorted(set(characters.lower()) - set("“”é "))
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*special, *letters, *(f"##{letter}" for letter in letters)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    return folder / "vocab.txt"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    vocabulary = write_vocabulary(folder, "".join([*TARGETS, *TARGETS.values()]))
    return fit(folder, "seq2seq", as_lines(TARGETS), "--data.tokenizer", vocabulary)


@pytest.mark.parametrize("path", ["checkpoints/last.ckpt", "model"])
def test_the_targets_come_back_as_written(run, path):
    assert [each["text"] for each in load(run / path).predict(TARGETS.keys())] == [
        *TARGETS.values()
    ]


def test_exact_match_counts_the_spacing(run, tmp_path):
    (file := tmp_path / "test.jsonl").write_text(
        as_lines({"rates": "利率降至2. 75 %", "train": "8 : 45发车", "price": TARGETS["price"]})
    )
    lit_bert("test", "--ckpt_path", run / "checkpoints/last.ckpt", "--data.test", file)
    assert metrics(run)["test/exact_match"] == pytest.approx(1 / 3)


def test_a_pretrained_model_gains_the_characters_of_its_targets(run, tmp_path, capsys):
    pairs = {"film": "电影«归途»上映…"}
    tuned = fit(tmp_path, "seq2seq", as_lines(pairs), "--model.pretrained", run, epochs=30)
    assert Seq2Seq(pretrained=tuned).predict(["film"]) == [{"text": pairs["film"]}]
    assert "Added 3 characters" in capsys.readouterr().err


def test_an_unknown_character_is_warned_of_and_does_not_end_the_text(tmp_path, capsys):
    pairs = {"a": "新剧“夜航”开播", "b": "新剧"}
    vocabulary = write_vocabulary(tmp_path, "ab" + pairs["a"])
    options = ["--data.tokenizer", vocabulary, "--data.add_characters=false"]
    run = fit(tmp_path, "seq2seq", as_lines(pairs), *options, epochs=50)
    assert load(run).predict(["a"]) == [{"text": "新剧夜航开播"}]
    assert "cannot write 1 of 2" in capsys.readouterr().err


def test_a_language_model_continues_in_the_spelling_of_its_corpus(tmp_path):
    line = "Dr. Li's e-bike costs $1,250.50 in NYC."
    run = fit(tmp_path, "lm", f"{line}\n\n" * 4, "--data.max_length=32", epochs=50)
    prompts = ["Dr. Li", "Dr. Li's e-bike "]
    assert [each["text"] for each in load(run / "model").predict(prompts)] == [line, line]


def test_rouge_keeps_marks_and_counts_characters_where_there_are_no_spaces(tmp_path):
    run = fit(tmp_path, "seq2seq", as_lines({"a": "दिन", "b": "ไปกิน", "c": "ぱんや"}), epochs=40)

    def rouge(source, target):
        (file := tmp_path / "test.jsonl").write_text(as_lines({source: target}))
        lit_bert("test", "--ckpt_path", run / "checkpoints/last.ckpt", "--data.test", file)
        return metrics(run)["test/rouge_1"]

    assert rouge("a", "दान") == 0
    assert rouge("b", "ไปนอน") == pytest.approx(2 * 3 / (4 + 5))
    assert rouge("c", "はんや") == pytest.approx(2 / 3)
