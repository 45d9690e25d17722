import shutil

import pytest
import torch
import transformers

from lit_bert.data.vocabulary import read_tokenizer
from lit_bert.tasks import Classify, ClassifyData
from tests.helpers import SAMPLES, pack

pytestmark = pytest.mark.real

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-uncased"
PAIRS = [
    ("房间很干净，服务也热情。" * 9, "下次还来"),
    ("the café opened in 2008.", "it's unaffordable!"),
]


@pytest.mark.parametrize("name", [CHINESE, ENGLISH])
def test_hidden_states_match_transformers(hub, name):
    hub(name)
    task = Classify(pretrained=name).eval()
    task.prepare(ClassifyData(train=SAMPLES / "reviews_val.tsv"), "fit")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        PAIRS, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
        error = (task.encoder(pack(inputs)) - expected[inputs["attention_mask"].bool()]).abs().max()
    print(f"{name}: the largest difference is {error:.1e}")
    assert error < 1e-4


@pytest.mark.parametrize("name", [CHINESE, ENGLISH])
@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
def test_token_ids_match_transformers(hub, tmp_path, name, file):
    oracle = transformers.AutoTokenizer.from_pretrained(hub(name), do_lower_case=True)
    shutil.copy(transformers.utils.cached_file(name, file), tmp_path / file)
    tokenizer = read_tokenizer(tmp_path)
    assert tokenizer.size == len(oracle)
    for pair in [*PAIRS, ("我用iPhone看NBA", "中")]:
        ids, segments, _ = tokenizer.join(*tokenizer.encode(pair))
        assert ids.tolist() == oracle(*pair)["input_ids"]
        assert segments.tolist() == oracle(*pair)["token_type_ids"]


def test_capitals_are_not_lost_in_chinese(hub):
    tokenizer = read_tokenizer(hub(CHINESE))
    words = [tokenizer.token(index) for index in tokenizer.encode(["用iPhone看NBA"])[0]]
    assert words == ["用", "iphone", "看", "nba"]
