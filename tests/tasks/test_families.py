"""Every model type beside transformers, in both directions."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.hub.folder import ModelFolder
from lit_bert.tasks import LM, Classify, ClassifyData, Embed, LMData, Pretrain, PretrainData
from tests.helpers import SAMPLES, pack
from tests.tasks.oracles import CAUSAL, CONFIGS, TEXTS, padded_inputs, rewrite_config, save
from tests.tasks.test_hub import loss_of

CORPUS, REVIEWS = SAMPLES / "corpus_val.txt", SAMPLES / "reviews_val.tsv"
MASKED_LM = transformers.AutoModelForMaskedLM
PAIRS = {"bert": "nsp", "ernie": "nsp", "ernie-3": "nsp", "albert": "sop", "albert-groups": "sop"}


def first_batch(task, data):
    task.prepare(data, "validate")
    return task.eval(), next(iter(data.val_dataloader()))


def assert_same_gradients(task, folder, theirs):
    grads = {name: parameter.grad for name, parameter in task.named_parameters()}
    for name, grad in ModelFolder.open(str(folder)).weight_map.write(grads).items():
        torch.testing.assert_close(grad, theirs(name), rtol=1e-4, atol=1e-5, msg=name)


def stored_gradients(oracle, folder):
    """Under the names of the weight files, which transformers converts for some types."""
    for parameter in oracle.parameters():
        if parameter.grad is not None:
            parameter.data = parameter.grad
    oracle.save_pretrained(folder)
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("name", CONFIGS)
def test_outputs_and_gradients(tmp_path, name):
    has_own_class = name in PAIRS or name in CAUSAL
    auto = transformers.AutoModelForPreTraining if has_own_class else MASKED_LM
    oracle = save(tmp_path, name, auto)
    files = {"val": CORPUS, "batch_size": 4, "max_length": 48}
    if name in CAUSAL:
        task, batch = first_batch(LM(pretrained=tmp_path), LMData(**files))
    else:
        data = PretrainData(pretraining={"pairs": PAIRS.get(name, "none")}, **files)
        task, batch = first_batch(Pretrain(pretrained=tmp_path), data)
    inputs = padded_inputs(batch.packed, oracle)
    real = inputs["attention_mask"].bool()
    expected = oracle(**inputs, output_hidden_states=True)
    states = list(task.encoder.hidden_states(batch.packed))
    torch.testing.assert_close(
        states, [x[real] for x in expected.hidden_states], rtol=1e-5, atol=1e-5
    )

    expected_loss = F.cross_entropy(expected[0][real][batch.target_positions], batch.targets)
    if name in PAIRS:
        expected_loss = expected_loss + F.cross_entropy(expected[1], batch.labels)
    loss = loss_of(task, batch)
    torch.testing.assert_close(loss, expected_loss)
    (loss + expected_loss).backward()

    task.save_folder(tmp_path / "out")
    again, report = auto.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(again(**inputs)[0][real], expected[0][real], rtol=1e-5, atol=1e-5)
    assert_same_gradients(task, tmp_path, stored_gradients(oracle, tmp_path / "gradients").get)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_classifier_comes_in_and_goes_back_out(tmp_path, name):
    auto, labels = transformers.AutoModelForSequenceClassification, ["c", "a", "b"]
    oracle = save(tmp_path / "in", name, auto, id2label=dict(enumerate(labels)))
    task = Classify(pretrained=tmp_path / "in")
    records = task.predict(TEXTS)
    task.save_folder(tmp_path / "out")
    assert load(tmp_path / "out").predict(TEXTS) == records

    again, report = auto.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert type(again) is type(oracle)
    assert not any(report.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    for text, record in zip(TEXTS, records, strict=True):
        for model in (oracle, again):
            probs = model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1)[0].tolist()
            assert record["scores"] == pytest.approx(
                dict(zip(labels, probs, strict=True)), abs=1e-5
            )


@pytest.mark.parametrize("name", ["roberta", "gpt2", "openai-gpt", "bert"])
def test_older_tokenizer_files_give_the_ids_of_transformers(tmp_path, name):
    save(tmp_path, name)
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    records = Embed(pretrained=tmp_path, pooling="tokens").predict(TEXTS)
    for text, record in zip(TEXTS, records, strict=True):
        assert record["tokens"] == oracle.convert_ids_to_tokens(oracle(text)["input_ids"])


@pytest.mark.parametrize("name", ["albert", "gpt2"])
@pytest.mark.parametrize("pooling", ["mean", "max", "last", "tokens"])
def test_embed_reads_the_chosen_layers(tmp_path, name, pooling):
    oracle = save(tmp_path, name)
    task = Embed(pretrained=tmp_path, pooling=pooling, layers=[-1, 0, 1])
    for text, record in zip(TEXTS, task.predict(TEXTS), strict=True):
        ids = task.spec.tokenizer.backend.encode(text).ids
        states = oracle(torch.tensor([ids]), output_hidden_states=True).hidden_states
        x = torch.cat([states[-1], states[0], states[1]], -1)[0].detach().numpy()
        expected = {"mean": x.mean(0), "max": x.max(0), "last": x[-1], "tokens": x}[pooling]
        found = record["vectors" if pooling == "tokens" else "vector"]
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", CAUSAL)
def test_an_empty_text_is_a_row_too(tmp_path, name):
    save(tmp_path, name)
    records = Embed(pretrained=tmp_path, pooling="tokens").predict(["", "a", ""])
    assert [len(record["vectors"]) for record in records] == [1, 1, 1]


def test_bert_as_a_language_model_opens_as_a_decoder(tmp_path):
    save(tmp_path / "in", "bert", transformers.AutoModelForMaskedLM)
    task, batch = first_batch(LM(pretrained=tmp_path / "in"), LMData(val=CORPUS, batch_size=1))
    task.save_folder(tmp_path / "out")
    oracle, ids = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out"),
        batch.packed.ids,
    )
    torch.testing.assert_close(loss_of(task, batch), oracle(ids[None], labels=ids[None]).loss)


def test_a_mix_that_transformers_lacks_is_not_saved_as_something_else(tmp_path):
    save(tmp_path / "in", "albert", transformers.AutoModelForMaskedLM)
    task, _ = first_batch(LM(pretrained=tmp_path / "in"), LMData(val=CORPUS))
    task.save_folder(tmp_path / "out")
    assert load(tmp_path / "out").predict(TEXTS) == task.predict(TEXTS)
    with pytest.raises(ValueError, match="lit_bert"):
        transformers.AutoModel.from_pretrained(tmp_path / "out")


def test_the_name_of_a_folder_decides_nothing(tmp_path):
    oracle = save(tmp_path / "chinese-roberta-wwm-ext", "bert")
    task = Embed(pretrained=tmp_path / "chinese-roberta-wwm-ext", pooling="cls")
    inputs = transformers.BertTokenizer.from_pretrained(task.pretrained)(
        TEXTS[0], return_tensors="pt"
    )
    (record,) = task.predict(TEXTS[:1])
    np.testing.assert_allclose(record["vector"], oracle(**inputs)[0][0, 0].detach(), atol=1e-5)


def test_the_layout_of_ernie_1(tmp_path):
    """Its own config has no model_type, and its vocabulary has ids and is in no order."""
    save(tmp_path, "ernie")
    expected = Embed(pretrained=tmp_path).predict(TEXTS)
    tokens = (tmp_path / "vocab.txt").read_text("utf-8").split("\n")[:-1]
    lines = [f"{token}\t{index}\n" for index, token in enumerate(tokens)]
    (tmp_path / "vocab.txt").write_text("".join(reversed(lines)), "utf-8")
    rewrite_config(tmp_path, model_type=None)
    (tmp_path / "config.json").rename(tmp_path / "ernie_config.json")
    np.testing.assert_equal(Embed(pretrained=tmp_path).predict(TEXTS), expected)


def test_the_positions_below_robertas_offset_hold_no_token(tmp_path):
    save(tmp_path, "roberta")
    with pytest.raises(UserError, match="201, but the model has only 200"):
        Classify(pretrained=tmp_path).prepare(ClassifyData(train=REVIEWS, max_length=201), "fit")


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "gpt2"])
def test_added_tokens(tmp_path, name):
    oracle = save(tmp_path / "in", name, transformers.AutoModelForPreTraining)
    task, data = (LM, LMData) if name == "gpt2" else (Pretrain, PretrainData)
    before, task = task(pretrained=tmp_path / "in"), task(pretrained=tmp_path / "in")
    before.prepare(data(train=CORPUS), "fit")
    task.prepare(data(train=CORPUS, add_tokens=["干净宽敞", "warr", "warr", "<s>"]), "fit")
    old, new, size = before.spec.tokenizer, task.spec.tokenizer, oracle.config.vocab_size
    assert [ids.tolist() for ids in new.encode(["干净宽敞", "warr"])] == [[size], [size + 1]]
    assert new.encode(["warranty"])[0].tolist() == old.encode(["warranty"])[0].tolist()
    table = oracle.get_input_embeddings().weight
    expected = torch.cat([table, table[old.encode(["干净宽敞"])[0].tolist()].mean(0, keepdim=True)])
    torch.testing.assert_close(task.encoder.embeddings.tokens[: size + 1], expected)

    task.save_folder(tmp_path / "out")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        "房间干净宽敞 warr", return_tensors="pt"
    )
    assert {size, size + 1} <= set(inputs["input_ids"][0].tolist())
    hidden = transformers.AutoModel.from_pretrained(tmp_path / "out")(**inputs)[0][0]
    torch.testing.assert_close(task.eval().encoder(pack(inputs)), hidden, rtol=1e-5, atol=1e-5)


def test_a_pair_head_for_the_other_objective_is_replaced(tmp_path):
    oracle = save(tmp_path, "albert", transformers.AutoModelForPreTraining)
    for pairs, kept in (("sop", True), ("nsp", False)):
        task = Pretrain(pretrained=tmp_path)
        task.prepare(PretrainData(train=CORPUS, pretraining={"pairs": pairs}), "fit")
        assert (
            torch.equal(task.next_sentence.weight, oracle.sop_classifier.classifier.weight) == kept
        )
