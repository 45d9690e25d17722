import shutil

import pytest
import torch
import transformers

from lit_bert.data.tokenization.files import read_tokenizer
from lit_bert.tasks import LM, Classify, ClassifyData, Embed, Pretrain
from tests.helpers import ROOT, SAMPLES, pack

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


ROUNDING = pytest.mark.xfail(strict=True, reason="in fp32 the hidden states differ by up to 2.4e-4")


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        (torch.float64, 1e-4),
        pytest.param(torch.float32, 1e-4, marks=ROUNDING),
        (torch.float32, 5e-4),
    ],
)
@torch.no_grad()
def test_modernbert_matches_transformers_in_and_out(hub, tmp_path, monkeypatch, dtype, tolerance):
    """It magnifies rounding. In fp32, transformers' own outputs are up to 1e-4 from the exact ones,
    its logits 4e-4, and its outputs for a repeated sentence 8e-4."""
    name = "answerdotai/ModernBERT-base"
    hub(name)
    task = Pretrain(pretrained=name)
    (record,) = task.predict(["The capital of France is [MASK]."])
    assert record["text"] == "The capital of France is Paris."
    task.eval().save_folder(tmp_path / "model")
    longer_than_the_window = ((ROOT / "LICENSE").read_text("utf-8"), "May I sell it?")
    pairs = [PAIRS[1], ("房间很干净，服务也热情。", "下次还来"), longer_than_the_window]
    if dtype == torch.float64:
        monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
        pairs.append(PAIRS[0])
    tokenizer = task.to(dtype).spec.tokenizer
    for source in (name, tmp_path / "model"):
        model = transformers.AutoModelForMaskedLM.from_pretrained(source).to(dtype)
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        for pair in pairs:
            inputs = theirs(*pair, return_tensors="pt")
            ids, *_ = tokenizer.join(*tokenizer.encode(pair))
            assert ids.tolist() == inputs["input_ids"][0].tolist()
            hidden = task.encoder(pack(inputs))
            expected = model(**inputs, output_hidden_states=True)
            error = (hidden - expected.hidden_states[-1][0]).abs().max()
            in_logits = (task.token_logits(hidden) - expected.logits[0]).abs().max()
            print(f"{source}, {len(ids)} tokens: differences of {error:.1e} and {in_logits:.1e}")
            assert error < tolerance and in_logits < 2 * tolerance


@torch.no_grad()
def test_mpnet_matches_transformers_in_and_out(hub, tmp_path):
    name = "sentence-transformers/all-mpnet-base-v2"
    hub(name)
    task = Embed(pretrained=name)
    task.predict([])
    task.eval().save_folder(tmp_path / "model")
    tokenizer = task.spec.tokenizer
    longer_than_the_buckets = ((ROOT / "LICENSE").read_text("utf-8"), "May I sell it?")
    for source in (name, tmp_path / "model"):
        model = transformers.AutoModel.from_pretrained(source)
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        for pair in (PAIRS[1], longer_than_the_buckets):
            inputs = theirs(*pair, return_tensors="pt")
            ids, *_ = tokenizer.join(*tokenizer.encode(pair))
            assert ids.tolist() == inputs["input_ids"][0].tolist()
            error = (task.encoder(pack(inputs)) - model(**inputs).last_hidden_state[0]).abs().max()
            print(f"{source}, {len(ids)} tokens: the largest difference is {error:.1e}")
            assert error < 1e-4


FAMILY = (
    *("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "albert/albert-base-v2"),
    *("distilbert/distilbert-base-uncased", "openai-community/gpt2"),
)


@pytest.mark.parametrize("name", FAMILY)
@torch.no_grad()
def test_the_family_matches_transformers_in_and_out(hub, tmp_path, name):
    hub(name)
    task, auto = Pretrain(pretrained=name), transformers.AutoModelForMaskedLM
    if "gpt2" in name:
        task, auto = LM(pretrained=name), transformers.AutoModelForCausalLM
    task.predict([])
    task.eval().save_folder(tmp_path / "model")
    tokenizer = task.spec.tokenizer
    for source in (name, tmp_path / "model"):
        model, theirs = (
            auto.from_pretrained(source),
            transformers.AutoTokenizer.from_pretrained(source),
        )
        if "albert" in name:  # The file's second copy of this is zeros, and transformers takes it.
            model.predictions.decoder.bias = model.predictions.bias
        for pair in PAIRS:
            inputs = theirs(*pair, return_tensors="pt")
            assert (
                tokenizer.join(*tokenizer.encode(pair))[0].tolist()
                == inputs["input_ids"][0].tolist()
            )
            expected, hidden = (
                model(**inputs, output_hidden_states=True),
                task.encoder(pack(inputs)),
            )
            errors = [
                float((ours - x[0]).abs().max() / x.abs().max())
                for ours, x in (
                    (hidden, expected.hidden_states[-1]),
                    (task.token_logits(hidden), expected.logits),
                )
            ]
            print(f"{name}: hidden states {errors[0]:.1e}, logits {errors[1]:.1e} of the largest")
            assert max(errors) < 5e-5


@pytest.mark.parametrize("name", FAMILY[:4])
def test_the_family_fills_in_a_word(hub, name):
    hub(name)
    (record,) = Pretrain(pretrained=name).predict(["Paris is the [MASK] of France."])
    assert record["text"] == "Paris is the capital of France."


@pytest.mark.parametrize("name", FAMILY)
def test_special_spellings_stay_text(hub, name):
    tokenizer = read_tokenizer(hub(name))
    (ids,) = tokenizer.encode(["a <s>b</s> <pad> <mask> [SEP] <|endoftext|>"])
    assert set(ids) & tokenizer.control_ids <= {tokenizer.special_ids.get("unk_token")}


def test_capitals_are_not_lost_in_chinese(hub):
    tokenizer = read_tokenizer(hub(CHINESE))
    words = [tokenizer.token(index) for index in tokenizer.encode(["用iPhone看NBA"])[0]]
    assert words == ["用", "iphone", "看", "nba"]
