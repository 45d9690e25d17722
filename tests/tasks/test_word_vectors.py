"""`--model.pretrained` with vectors in word2vec's and GloVe's text formats."""

import gzip

import numpy as np
import onnx
import pytest

from lit_bert import load
from lit_bert.cli.commands.serve_model import open_model
from lit_bert.errors import UserError
from lit_bert.tasks import Embed
from tests.export.exports import export
from tests.helpers import REVIEWS, lit_bert

ENGLISH = "the 1 0 0\nhotel 0 2 0\n, 0 0 3\n. . . 4 4 4\nthe 9 9 9\n"
CHINESE = "5 2\n酒店 1 0 \n很 0 2 \n干净 3 3 \n\u3000 7 7 \n房 -1e-1 5 \n"


def tokens_of(path, text):
    [record] = Embed(pretrained=path, pooling="tokens").predict([text])
    return list(zip(record["tokens"], np.asarray(record["vectors"]).tolist(), strict=True))[1:-1]


@pytest.mark.parametrize(
    "saved",
    [
        ENGLISH.encode(),
        f"5 3\n{ENGLISH}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        ENGLISH.replace(" ", "\t").encode(),
        gzip.compress(ENGLISH.encode()),
    ],
    ids=["glove", "word2vec from Windows", "tabs", "gzip"],
)
def test_each_word_gets_its_vector_and_an_unknown_one_zeros(tmp_path, saved):
    (path := tmp_path / "vectors.txt").write_bytes(saved)
    expected = [("the", [1, 0, 0]), ("hotel", [0, 2, 0]), (",", [0, 0, 3]), ("[UNK]", [0, 0, 0])]
    assert tokens_of(path, "The hotel, hotels") == expected


def test_words_with_capitals_keep_their_case(tmp_path):
    (path := tmp_path / "vectors.txt").write_text("Apple 1 0\napple 0 1\n")
    assert tokens_of(path, "Apple apple") == [("Apple", [1, 0]), ("apple", [0, 1])]


def test_chinese_is_split_into_the_files_words(tmp_path):
    (path := tmp_path / "vectors.txt").write_text(CHINESE, "utf-8")
    found = tokens_of(path, "酒店房间很干净")
    assert [token for token, _ in found] == ["酒店", "房", "[UNK]", "很", "干净"]
    assert found[-1][1] == [3, 3]


def test_a_run_on_them_no_longer_needs_the_file(tmp_path):
    (path := tmp_path / "vectors.txt").write_text(CHINESE, "utf-8")
    expected = tokens_of(path, "酒店很干净")
    lit_bert(
        *("fit", "-c", "task/classify", "--model.pretrained", path, "--model.freeze", "all"),
        *(*REVIEWS, "--trainer.max_steps", 1, "--trainer.default_root_dir", tmp_path / "run"),
    )
    path.unlink()
    assert tokens_of(tmp_path / "run", "酒店很干净") == expected
    checkpoint = load(tmp_path / "run/checkpoints/best.ckpt")
    assert checkpoint.predict(["酒店很干净"]) == load(tmp_path / "run").predict(["酒店很干净"])


def test_a_file_is_served_as_an_embedder(tmp_path):
    (path := tmp_path / "vectors.txt").write_text(ENGLISH)
    task, _ = open_model(str(path), None, ["--model.pooling=max"])
    assert list(task.predict(["the hotel"])[0]["vector"]) == [1, 2, 0]


def test_a_file_is_exported_as_an_embedder_with_its_table_in_int8(tmp_path):
    (path := tmp_path / "vectors.txt").write_text(ENGLISH)
    export(path, "--int8", "--output", out := tmp_path / "out")
    assert tokens_of(out, "the hotel") == [("the", [1, 0, 0]), ("hotel", [0, 2, 0])]
    [table] = (x for x in onnx.load(out / "model_int8.onnx").graph.initializer if x.dims == [9, 3])
    assert onnx.numpy_helper.to_array(table)[5:7].tolist() == [[127, 0, 0], [0, 127, 0]]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"3 2\na 1 2\nb 3 4\n", "has 2 vectors, but its first line says 3"),
        (b"a 1 2\nb 3\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 2\nb 0.5 3 4\n", "line 2: expected a word and 2 numbers"),
        (b"2 2\na 1 2\nb nan 4\n", "line 3: expected a word and 2 numbers"),
        (b"2 2\na 1,5 2,5\n", "line 2: expected a word and 2 numbers"),
        (b"text,label\n", "is a file; give the folder of a model"),
        (b"", "is an empty file; give the folder of a model"),
        (b"1 64\na " + np.ones(64, np.float32).tobytes(), "word vectors in a text file"),
    ],
)
def test_another_file_is_refused(tmp_path, saved, message):
    (path := tmp_path / "vectors.txt").write_bytes(saved)
    with pytest.raises(UserError, match=message):
        tokens_of(path, "a")
