"""What the newer encoders need beyond the tests that all types share; most are rotary."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.hub.config import choose_family
from lit_bert.hub.folder import ModelFolder
from lit_bert.model.architecture import Architecture
from lit_bert.model.transformer import Transformer
from lit_bert.tasks import Classify, ClassifyData, Embed, SpanData, SpanQA, Tag, TagData
from tests.helpers import SAMPLES, SHAPE, batch_of
from tests.tasks.oracles import CONFIGS, TEXTS, rewrite_config, save, shake

CLASSIFIER = transformers.AutoModelForSequenceClassification
TAGGER = transformers.AutoModelForTokenClassification
ANSWERER = transformers.AutoModelForQuestionAnswering
TASKS = {
    "classify": (Classify, ClassifyData, "reviews_val.tsv"),
    "tag": (Tag, TagData, "entities_val.txt"),
    "span": (SpanQA, SpanData, "questions_val.jsonl"),
}
IDS = torch.arange(5, 25)[None]
INPUTS = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS)}


def ready_to_fit(name, folder, **options):
    task, data, file = TASKS[name]
    task = task(pretrained=folder, **options)
    task.prepare(data(train=SAMPLES / file, val_share=0), "fit")
    return task.eval()


def vectors(folder):
    return [
        record["vectors"] for record in Embed(pretrained=folder, pooling="tokens").predict(TEXTS)
    ]


def replace_config(folder, removed, **added):
    config = json.loads((folder / "config.json").read_bytes())
    kept = {key: value for key, value in config.items() if key not in removed}
    (folder / "config.json").write_text(json.dumps(kept | added))


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        *((name, TAGGER) for name in ("modernbert", "roformer", "nomic_bert", "gte", "electra")),
        *((name, ANSWERER) for name in ("modernbert", "roformer", "electra")),
        *((name, auto) for name in ("mpnet", "deberta-v3") for auto in (TAGGER, ANSWERER)),
    ],
)
def test_a_head_for_tokens_comes_in_and_goes_back_out(tmp_path, name, auto):
    labels = {"id2label": {0: "O", 1: "B-LOC", 2: "I-LOC"}} if auto is TAGGER else {}
    oracle = save(tmp_path / "in", name, auto, **labels)
    task = (Tag if auto is TAGGER else SpanQA)(pretrained=tmp_path / "in")
    task.predict([])
    task.eval().save_folder(tmp_path / "out")
    again, report = auto.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    for ours, theirs in ((task, oracle), (load(tmp_path / "out"), again)):
        expected = theirs(**INPUTS)
        expected = expected.logits if auto is TAGGER else torch.stack(expected[:2], -1)
        scores = ours.token_outputs(ours.head, batch_of(INPUTS))
        torch.testing.assert_close(scores, expected[0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", TASKS)
def test_modernberts_new_heads_start_from_its_pretrained_layers(tmp_path, name):
    oracle = save(tmp_path, "modernbert", transformers.AutoModelForMaskedLM)
    head = ready_to_fit(name, tmp_path).head
    torch.testing.assert_close(head.transform.state_dict(), oracle.head.state_dict())


def test_modernberts_classifier_of_two_labels_is_not_taken_for_a_span_head(tmp_path):
    save(tmp_path, "modernbert", CLASSIFIER)
    with pytest.raises(UserError, match="has no trained qa_outputs"):
        SpanQA(pretrained=tmp_path).predict([])


@pytest.mark.parametrize(
    ("stated", "chosen"), [("mean", None), ("mean", "cls"), ("cls", "mean"), ("cls", "max")]
)
def test_modernberts_config_names_the_pooling_that_was_used(tmp_path, stated, chosen):
    save(tmp_path / "in", "modernbert", classifier_pooling=stated)
    task = shake(ready_to_fit("classify", tmp_path / "in", pooling=chosen))
    assert task.head.pooling == (chosen or stated)
    task.save_folder(tmp_path / "out")
    assert load(tmp_path / "out").predict(TEXTS) == task.predict(TEXTS)
    if chosen == "max":
        assert ModelFolder.open(str(tmp_path / "out")).hub_class == "ModernBertModel"
    else:
        expected = CLASSIFIER.from_pretrained(tmp_path / "out")(**INPUTS).logits
        torch.testing.assert_close(task(batch_of(INPUTS)), expected, rtol=1e-5, atol=1e-5)


def halve_odd_columns(x, p=0.5, training=True, *_):
    """A "dropout" for both sides, which is the same at every place and every time."""
    return x * (1 - p * training * (torch.arange(x.shape[-1]) % 2))


@pytest.mark.parametrize("auto", [TAGGER, ANSWERER])
def test_modernberts_heads_have_dropout_after_their_dense_layer(tmp_path, monkeypatch, auto):
    labels = {"id2label": {0: "O", 1: "B-LOC", 2: "I-LOC"}} if auto is TAGGER else {}
    oracle = save(tmp_path, "modernbert", auto, classifier_dropout=0.5, **labels)
    task = (Tag if auto is TAGGER else SpanQA)(pretrained=tmp_path)
    task.predict([])
    monkeypatch.setattr(F, "dropout", halve_odd_columns)
    for training in (True, False):
        expected = oracle.train(training)(**INPUTS)
        expected = expected.logits if auto is TAGGER else torch.stack(expected[:2], -1)
        scores = task.train(training).token_outputs(task.head, batch_of(INPUTS))
        torch.testing.assert_close(scores, expected[0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("modernbert", {"mlp_dropout": 0.5}),
        ("modernbert", {"embedding_dropout": 0.5}),
        ("modernbert", {"attention_dropout": 0.5}),
        ("gte", {"hidden_dropout_prob": 0.5}),
        ("erlangshen", {"hidden_dropout_prob": 0.5, "attention_probs_dropout_prob": 0.2}),
    ],
    ids=str,
)
def test_dropout_falls_where_transformers_has_it(tmp_path, monkeypatch, name, rates):
    oracle = save(tmp_path, name, **rates)
    oracle.set_attn_implementation("eager")
    task = Embed(pretrained=tmp_path)
    task.predict([])
    monkeypatch.setenv("LIT_BERT_BACKEND", "reference")
    monkeypatch.setattr(F, "dropout", halve_odd_columns)
    monkeypatch.setattr("lit_bert.ops.reference.drop", lambda x, p, *_: halve_odd_columns(x, p))
    hidden, without = task.encoder.train()(batch_of(INPUTS).packed), oracle(**INPUTS)[0][0]
    torch.testing.assert_close(hidden, oracle.train()(**INPUTS)[0][0], rtol=1e-5, atol=1e-5)
    assert not torch.allclose(hidden, without, atol=1e-2)


@torch.no_grad()
def test_modernbert_takes_a_row_of_8192_tokens(tmp_path):
    shape = {"num_hidden_layers": 2, "num_attention_heads": 1, "hidden_size": 8}
    oracle = save(tmp_path, "modernbert", **shape, local_attention=128)
    text = " ".join(map(str, range(5000)))
    (record,) = Embed(pretrained=tmp_path, pooling="tokens").predict([text])
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids(
        record["tokens"]
    )
    assert len(ids) == 8192
    np.testing.assert_allclose(record["vectors"], oracle(torch.tensor([ids]))[0][0], atol=1e-4)


def test_the_older_spelling_of_modernberts_config(tmp_path):
    save(tmp_path, "modernbert-options")
    expected = vectors(tmp_path)
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 300, "local_rope_theta": 7}
    replace_config(tmp_path, ("layer_types", "rope_parameters"), **older)
    np.testing.assert_equal(vectors(tmp_path), expected)


def test_modernbert_without_local_layers(tmp_path):
    oracle = save(tmp_path / "in", "modernbert", layer_types=["full_attention"] * 4)
    task = Embed(pretrained=tmp_path / "in")
    task.predict([])
    task.save_folder(tmp_path / "out")
    for model in (oracle, transformers.AutoModel.from_pretrained(tmp_path / "out")):
        hidden = task.encoder(batch_of(INPUTS).packed)
        torch.testing.assert_close(hidden, model(**INPUTS)[0][0], rtol=1e-5, atol=1e-5)


def test_the_original_config_of_nomic_bert(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 30.0}
    oracle = save(tmp_path, "nomic_bert", rope_parameters=rope, layer_norm_eps=1e-2)
    expected = vectors(tmp_path)
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0], return_tensors="pt")
    np.testing.assert_allclose(expected[0], oracle(**ids)[0][0].detach(), atol=1e-5)
    original = {
        "model_type": "nomic_bert",
        "auto_map": {
            "AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel"
        },
        "vocab_size": oracle.config.vocab_size,
        **{"n_layer": 2, "n_embd": 24, "n_head": 3, "n_inner": 40, "n_positions": 8192},
        **{"layer_norm_epsilon": 1e-2, "rotary_emb_base": 30, "rotary_emb_fraction": 1.0},
    }
    for factor, positions in ((None, 8192), (2, 2048)):
        (tmp_path / "config.json").write_text(
            json.dumps(original | {"rotary_scaling_factor": factor})
        )
        np.testing.assert_equal(vectors(tmp_path), expected)
        assert ModelFolder.open(str(tmp_path)).architecture.positions == positions


def test_the_original_files_of_gte(tmp_path):
    """NTK scaling by f multiplies the base by f, and divides the angles by f^(2 / head size)."""
    rope = {"rope_type": "linear", "rope_theta": 160.0, "factor": 2.0}
    save(tmp_path, "gte", transformers.AutoModelForMaskedLM, rope_parameters=rope)
    expected, file = vectors(tmp_path), tmp_path / "model.safetensors"
    save_file({key.replace("gte.", "new."): x.clone() for key, x in load_file(file).items()}, file)
    original = {
        "model_type": "new",
        "rope_theta": 10,
        "rope_scaling": {"type": "ntk", "factor": 16},
    }
    code = {"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"}
    replace_config(tmp_path, ["rope_parameters"], **original, auto_map=code)
    np.testing.assert_equal(vectors(tmp_path), expected)


REFUSED = {
    "modernbert": {
        "layer_types": ["sliding_attention"] * 4,
        "rope_scaling": {"rope_type": "yarn", "factor": 4.0},
        "rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2.0}},
        "classifier_activation": "mish",
        "classifier_pooling": "max",
        "decoder_bias": False,
        "is_causal": True,
        "head_dim": 4,
    },
    "mpnet": {"relative_attention_num_buckets": 64, "pad_token_id": 0},
    "erlangshen": {
        "share_att_key": False,
        "pos_att_type": "c2p",
        "relative_attention": False,
        "position_buckets": 7,
        "max_relative_positions": 16.0,
        "attention_head_size": 4,
        "pooler_hidden_size": 12,
        "conv_groups": 2,
        "conv_act": "mish",
    },
    "roformer": {"norm_type": "rms_norm", "use_bias": False, "add_cross_attention": True},
    "nomic_bert": {
        "prenorm": True,
        "rotary_emb_fraction": 0.5,
        "moe_every_n_layers": 2,
        "activation_function": "gelu",
        "auto_map": {"AutoModel": "own.Model"},
    },
    "gte": {
        "rope_scaling": {"type": "linear"},
        "rope_parameters": "yarn",
        "partial_rotary_factor": 0.5,
        "position_embedding_type": "absolute",
        "auto_map": {"AutoModel": "own.Model"},
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_we_cannot_follow_is_refused_by_name(tmp_path, name):
    save(tmp_path, name)
    config = (tmp_path / "config.json").read_bytes()
    for key, value in REFUSED[name].items():
        rewrite_config(tmp_path, **{key: value})
        with pytest.raises(UserError, match=key):
            ModelFolder.open(str(tmp_path))
        (tmp_path / "config.json").write_bytes(config)


def test_a_roformer_with_another_table_of_angles_is_refused(tmp_path):
    oracle = save(tmp_path, "roformer")
    oracle.encoder.embed_positions.weight.neg_()
    oracle.save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"embed_positions.* is not the table"):
        ModelFolder.open(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("modernbert", {"causal": True}),
        ("modernbert", {"ffn_out_bias": True}),
        ("modernbert", {"rotary_stretch": 2.0}),
        ("roformer", {"rotary_base": 500.0}),
        ("gte", {"window": 4}),
        ("mpnet", {"max_distance": 64}),
        ("erlangshen-options", {"projection_first": False}),
    ],
    ids=str,
)
def test_a_setting_that_a_type_lacks_is_not_lost_in_saving(tmp_path, name, change):
    save(tmp_path, name)
    architecture = ModelFolder.open(str(tmp_path)).architecture
    assert choose_family(architecture).model_type == CONFIGS[name][0]
    assert choose_family(replace(architecture, **change)).model_type == "lit_bert"


@pytest.mark.parametrize(
    "options",
    [
        {"rotary": "halves", "window": 2, "gated": True, "dropout_places": "gte"},
        {"position_scores": "bias"},
        {"position_scores": "disentangled", "convolution": 3},
    ],
    ids=str,
)
def test_recomputed_blocks_give_the_same_gradients(options):
    model, rows = Transformer(Architecture(**SHAPE, **options), 30), batch_of(INPUTS).packed
    found = []
    for model.checkpoint_activations in (False, True):
        torch.manual_seed(0)
        found.append(torch.autograd.grad(model(rows)[:, 0].sum(), list(model.parameters())))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rotary": "halves", "relative_positions": 4}, "cannot be combined"),
        ({"rotary": "halves", "heads": 256}, "must be even, not 3"),
        ({"rotary": "halves", "position_scores": "bias"}, "cannot be combined"),
        ({"position_scores": "bias", "position_buckets": 256}, "from 4 to 252"),
        ({"convolution": 2}, "must be odd"),
        ({"convolution": 3, "block_order": "pre"}, "needs the block_order post"),
        ({"window": 0}, "window must be above 0"),
        ({"transform_activation": "mish"}, "transform_activation must be"),
    ],
)
def test_settings_that_cannot_work(options, message):
    with pytest.raises(UserError, match=message):
        Architecture(**options)
