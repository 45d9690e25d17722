"""Folders of sentence-transformers give that library's vectors, and ours open in it."""

import shutil

import numpy as np
import pytest
import torch

from lit_bert import load
from lit_bert.errors import UserError
from lit_bert.tasks import Embed
from tests.faults.foreign import (
    SPECIAL,
    read_json,
    save_bpe_model,
    save_model,
    update_json,
)
from tests.helpers import lit_bert
from tests.tasks.embedders import (
    FLAGS,
    PROMPTS,
    TEXTS,
    assert_close,
    peer,
    vectors,
    write_encoder,
    write_modules,
    write_old_form,
)

MODEL_FILE = "config_sentence_transformers.json"


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    torch.manual_seed(0)
    return write_old_form(tmp_path_factory.mktemp("embedder"), ["mean"], True, prompts=PROMPTS)


def check_both_ways(folder, saved):
    """Both libraries agree on the folder, and on the one that we save from it."""
    task, theirs = Embed(pretrained=folder), peer(folder)
    wanted = [theirs.encode(TEXTS), theirs.encode_query(TEXTS), theirs.encode_document(TEXTS)]
    for prompt, each in zip((None, "query", "document"), wanted, strict=True):
        assert_close(vectors(task, prompt=prompt), each)
    task.save_folder(saved)
    reopened = peer(saved)
    assert_close(reopened.encode(TEXTS), wanted[0])
    assert_close(reopened.encode_query(TEXTS), wanted[1])
    assert reopened.similarity_fn_name == theirs.similarity_fn_name
    assert_close(vectors(load(saved), prompt="document"), wanted[2])


@pytest.mark.parametrize(
    ("poolings", "options"),
    [
        (["mean"], {}),
        (["cls"], {"dense": True, "encoder": "0_Transformer"}),
        (["cls"], {"prompts": PROMPTS, "include_prompt": False}),
        (["last"], {"prompts": PROMPTS, "default_prompt_name": "query", "truncate_dim": 5}),
        (list(FLAGS), {"prompts": PROMPTS, "similarity_fn_name": "dot"}),
        (list(FLAGS), {"prompts": PROMPTS, "include_prompt": False, "dense": True}),
    ],
)
def test_the_old_form(tmp_path, poolings, options):
    check_both_ways(write_old_form(tmp_path / "in", poolings, **options), tmp_path / "out")
    written = read_json(tmp_path / "out/1_Pooling/config.json")
    assert {name for name, flag in FLAGS.items() if written[f"pooling_mode_{flag}"]} == {*poolings}


def test_the_new_form(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    layers = [
        modules.Transformer(str(write_encoder(tmp_path / "encoder")), max_seq_length=20),
        modules.Pooling(8, ("mean", "cls"), include_prompt=False),  # Not the old form's order.
        modules.Dense(16, 12, activation_function=torch.nn.GELU()),
        modules.Dense(12, 7, bias=False, activation_function=None),
        modules.Normalize(),
    ]
    model = SentenceTransformer(modules=layers, prompts=PROMPTS, truncate_dim=6, device="cpu")
    model.save(str(tmp_path / "in"), create_model_card=False)
    check_both_ways(tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("kind", ["no capitals", "byte-level"])
def test_the_casing_is_the_makers(tmp_path, kind):
    folder = write_old_form(tmp_path / "in", ["mean"], prompts=PROMPTS, include_prompt=False)
    if kind == "no capitals":  # For other tasks, lit_bert would lower-case.
        save_model(folder, words=[*SPECIAL, *"abcdoqxyz.", "nba"])
        update_json(folder / "sentence_bert_config.json", do_lower_case=False)
    else:
        (folder / "vocab.txt").unlink()
        save_bpe_model(folder, "roberta", ["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    check_both_ways(folder, tmp_path / "out")


def test_a_chosen_pooling_or_layer_uses_only_the_encoder(embedder, tmp_path, messages):
    ignored = shutil.ignore_patterns("modules.json")
    plain = shutil.copytree(embedder, tmp_path / "plain", ignore=ignored)
    damaged = shutil.copytree(embedder, tmp_path / "damaged")
    (damaged / "modules.json").write_text("[")
    assert_close(vectors(Embed(pretrained=plain)), peer(plain).encode(TEXTS))
    for options in ({"pooling": "mean"}, {"pooling": "cls"}, {"layers": [0, 1]}):
        wanted = vectors(Embed(pretrained=plain, **options))
        for folder in (embedder, damaged):
            np.testing.assert_array_equal(vectors(Embed(pretrained=folder, **options)), wanted)
    assert "normalization and prompts of" in messages.text


def test_the_options(embedder, tmp_path, messages):
    theirs, task = peer(embedder), Embed(pretrained=embedder)
    plain = vectors(task)
    assert (
        "mean pooling, a dense layer of width 6 (Tanh), normalized, cosine similarity, at most 16 "
        "tokens, the query prompt 'q . '"
    ) in messages.text
    assert_close(vectors(task, prompt="x: "), theirs.encode(TEXTS, prompt="x: "))
    short = theirs.encode(TEXTS, truncate_dim=3, normalize_embeddings=True)
    assert_close(vectors(task, dimensions=3), short)
    assert_close(vectors(task), plain)
    raw = vectors(load(embedder, normalize=False, prompt="query"))
    lengths = np.linalg.norm(raw, axis=1, keepdims=True)
    assert abs(lengths - 1).min() > 1e-3
    assert_close(raw / lengths, theirs.encode_query(TEXTS))
    for options, cause in (
        ({"prompt": "qurey"}, "no prompt named 'qurey', only query, document"),
        ({"prompt": "a " * 14}, "leaves no room"),
        ({"dimensions": 7}, "a vector has 6"),
    ):
        with pytest.raises(UserError, match=cause):
            vectors(task, **options)

    (tmp_path / "in.txt").write_text("a b\n")
    files = ("--data.predict", tmp_path / "in.txt", "--output", tmp_path / "out.npy")
    for options in (
        ("--model.prompt", "b: "),
        ("--model.query_prompt=b: ", "--model.prompt=query"),
    ):
        lit_bert("predict", "-c", "task/embed", "--model.pretrained", embedder, *options, *files)
        assert_close(np.load(tmp_path / "out.npy"), theirs.encode(["b: a b"]))


def test_prompts_that_the_user_names_are_saved(tmp_path, messages):
    folder = write_old_form(tmp_path / "in", ["mean"])
    task = Embed(pretrained=folder, query_prompt="q: ", document_prompt="p: ", prompt="document")
    vectors(task)
    task.save_folder(tmp_path / "out")
    wanted = peer(folder).encode(TEXTS, prompt="p: ")
    assert read_json(tmp_path / "out" / MODEL_FILE)["prompts"] == {
        "query": "q: ",
        "document": "p: ",
    }
    assert_close(peer(tmp_path / "out").encode(TEXTS), wanted)
    assert_close(vectors(load(tmp_path / "out")), wanted)
    update_json(folder / MODEL_FILE, prompts={"passage": "p: "})
    assert_close(vectors(Embed(pretrained=folder), prompt="document"), wanted)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"query_prompt": "b: "}, "b: "),
        ({"query_prompt": ""}, ""),
        ({"document_prompt": ""}, "q: "),
    ],
)
def test_the_default_prompt_follows_the_prompt_that_it_names(tmp_path, options, wanted):
    prompts = {"query": "q: ", "document": "p: "}
    folder = write_old_form(tmp_path, ["mean"], prompts=prompts, default_prompt_name="query")
    task = Embed(pretrained=folder, **options)
    assert_close(vectors(task), peer(folder).encode(TEXTS, prompt=wanted))


def test_a_trained_run_opens_in_both_libraries(embedder, tmp_path):
    run, pairs = tmp_path / "run", tmp_path / "pairs.tsv"
    pairs.write_text("query\tpositive\na b\tc d\ne f\tg h\ni j\tk l\n")
    lit_bert(
        *("fit", "-c", "task/embed", "--model.pretrained", embedder, "--model.lr", 0.01),
        *("--model.document_prompt", "p: ", "--data.train", pairs, "--data.val_share", 0),
        *("--trainer.max_steps", 3, "--trainer.default_root_dir", run),
    )
    theirs = peer(run / "model")
    assert theirs.prompts == PROMPTS | {"document": "p: "}
    assert not torch.allclose(theirs[2].linear.weight, peer(embedder)[2].linear.weight)
    checkpoint, wanted = run / "checkpoints/last.ckpt", theirs.encode_document(TEXTS)
    for path in (run, checkpoint):
        assert_close(vectors(load(path, prompt="document")), wanted)
    (tmp_path / "in.txt").write_text(TEXTS[-1])
    files = ("--data.predict", tmp_path / "in.txt", "--output", tmp_path / "out.npy")
    lit_bert("predict", "--ckpt_path", checkpoint, "--model.prompt", "document", *files)
    assert_close(np.load(tmp_path / "out.npy"), wanted[-1:])


def test_every_window_has_the_prompt(embedder):
    task, words = Embed(pretrained=embedder, prompt="query"), list("abcdefghijklmnopqr")
    parts = [" ".join(each) for each in (words[:12], words[6:], words[:6] + words[12:])]
    first, last, ends = vectors(task, parts)
    assert_close(vectors(task, [" ".join(words)], long_texts="ends")[0], ends)
    mean = (first + last) / np.linalg.norm(first + last)
    assert_close(vectors(task, [" ".join(words), parts[0]], long_texts="windows"), [mean, first])


def test_what_the_files_cannot_express_is_not_written(embedder, tmp_path, messages):
    task = Embed(pretrained=embedder, layers=[0, -1], pooling="max", normalize=True, prompt="b: ")
    wanted = vectors(task)
    task.save_folder(tmp_path)
    assert "cannot express --model.layers [0, -1]" in messages.text
    assert not (tmp_path / "modules.json").exists()
    for again in (load(tmp_path), Embed(pretrained=tmp_path)):
        assert_close(vectors(again), wanted)


def test_an_earlier_export_keeps_its_vectors(tmp_path, messages):
    task = Embed(pretrained=write_encoder(tmp_path / "in"), pooling="cls")
    wanted = vectors(task)
    task.save_folder(old := tmp_path / "out")
    (old / "modules.json").unlink()
    notes = read_json(old / "config.json")["lit_bert"]
    notes |= {"options": {"layers": [-1]}, "details": {}, "format_version": 2}
    update_json(old / "config.json", lit_bert=notes | {"prediction": {"pooling": "cls"}})
    assert_close(vectors(load(old)), wanted)
    assert_close(vectors(Embed(pretrained=old)), vectors(Embed(pretrained=tmp_path / "in")))
    assert "was saved with pooling='cls'" in messages.text


def test_what_is_not_computed_is_refused_by_name(embedder, tmp_path):
    changes = [
        ("1_Pooling/config.json", "pooling_mode", "median"),
        ("1_Pooling/config.json", "pooling_mode_new_tokens", True),
        ("1_Pooling/config.json", "pooling_mode_cls_token", "false"),
        ("2_Dense/config.json", "activation_function", "mine.Tanh"),
        ("2_Dense/config.json", "use_residual", True),
        ("2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("sentence_bert_config.json", "query_length", 8),
        ("sentence_bert_config.json", "max_seq_length", "16"),
        ("sentence_bert_config.json", "transformer_task", "fill-mask"),
        (MODEL_FILE, "model_type", "SparseEncoder"),
        (MODEL_FILE, "similarity_fn_name", "maxsim"),
        (MODEL_FILE, "default_prompt_name", "title"),
    ]
    for file, key, value in changes:
        shutil.copytree(embedder, tmp_path, dirs_exist_ok=True)
        update_json(tmp_path / file, **{key: value})
        with pytest.raises(UserError, match=f"has {key} {value!r}"):
            vectors(Embed(pretrained=tmp_path))
    shutil.copytree(embedder, tmp_path, dirs_exist_ok=True)
    update_json(tmp_path / "1_Pooling/config.json", pooling_mode_cls_token=True)
    with pytest.raises(UserError, match=r"2_Dense has the tensors .* call for .*\[6, 16\]"):
        vectors(Embed(pretrained=tmp_path))
    for kinds in (["Pooling", "LayerNorm"], ["Pooling", "Normalize", "Dense"], ["Normalize"]):
        write_modules(tmp_path, ["Transformer", *kinds])
        with pytest.raises(UserError, match=f"has the modules Transformer, {', '.join(kinds)};"):
            vectors(Embed(pretrained=tmp_path))
    write_modules(tmp_path, ["Transformer", "Pooling"], encoder="../other")
    with pytest.raises(UserError, match="outside its folder"):
        vectors(Embed(pretrained=tmp_path))
