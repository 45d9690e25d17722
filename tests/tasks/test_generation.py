"""The one-way masks, the cache and the searches."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from lit_bert.data.batch import Row, collate
from lit_bert.errors import UserError
from lit_bert.model.architecture import Architecture
from lit_bert.model.generation import Decoder
from lit_bert.model.transformer import Transformer
from lit_bert.tasks import LM
from tests.helpers import SHAPE
from tests.tasks.oracles import TEXTS, save, shake

ARCHITECTURES = {
    "post": {},
    "pre": {"block_order": "pre", "embedding_norm": False},
    "gpt2_ml": {"block_order": "gpt2_ml"},
    "albert": {"embedding_size": 8, "layer_groups": 1},
    "nezha": {"relative_positions": 3},
    "rotary": {"rotary": "adjacent", "rotary_values": True},
    "window": {"rotary": "halves", "window": 2, "local_rotary_base": 10.0, "gated": True},
    "mpnet": {"position_scores": "bias", "position_buckets": 8, "max_distance": 6},
    "deberta": {"position_scores": "disentangled", "position_buckets": 8, "max_distance": 20},
}


def packed(rows, prefixes):
    rows = [
        Row(np.array(ids), (np.arange(len(ids)) >= prefix).astype(int), prefix=prefix)
        for ids, prefix in zip(rows, prefixes, strict=True)
    ]
    return collate(rows, range(len(rows))).packed


@pytest.fixture(params=ARCHITECTURES)
def encoder(request):
    return shake(Transformer(Architecture(**SHAPE, **ARCHITECTURES[request.param]), 20))


@pytest.mark.parametrize("prefix", [0, 4])
def test_a_later_token_changes_no_earlier_output(encoder, prefix):
    ids = list(range(9))
    before = encoder(packed([ids], [prefix]))
    for changed in range(9):
        after = encoder(packed([[*ids[:changed], 19, *ids[changed + 1 :]]], [prefix]))
        first_to_see = 0 if changed < prefix else changed
        assert (before != after).any(1).tolist() == [i >= first_to_see for i in range(9)]


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("prefixes", [[0, 0], [3, 8]])
@torch.no_grad()
def test_the_cache_gives_the_full_pass(encoder, prefixes, backend, monkeypatch):
    monkeypatch.setenv("LIT_BERT_BACKEND", backend)
    prompts = packed([[1, 2, 3], list(range(8))], prefixes)

    def model(rows, cache):
        return encoder(rows, rows.ends, cache)

    cached, plain = (Decoder(model, prompts, 1, 3, flag) for flag in (True, False))
    for parents, tokens in ([[0, 1], [5, 6]], [[1, 1, 0], [7, 8, 9]], [[2], [4]]):
        torch.testing.assert_close(cached.logits(), plain.logits())
        for decoder in (cached, plain):
            decoder.extend(parents, tokens)
    whole = encoder(packed([[1, 2, 3, 5, 9, 4]], prefixes[:1]))
    torch.testing.assert_close(cached.logits()[0], whole[-1])


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("gpt2")
    model = save(folder, "gpt2", transformers.AutoModelForCausalLM)
    model.transformer.ln_f.bias.data += model.transformer.wte.weight.data[0] * 1.5  # So texts end.
    model.save_pretrained(folder)
    return folder, model, transformers.AutoTokenizer.from_pretrained(folder)


def continuations(folder, texts, batch_size=32, **options):
    task = LM(pretrained=folder, generation={"max_new_tokens": 12, **options})
    return [record["continuation"] for record in task.predict(texts, batch_size)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"min_new_tokens": 9}, {"min_new_tokens": 9}),
        ({"repetition_penalty": 3.0}, {"repetition_penalty": 3.0}),
        ({"no_repeat_ngram": 2}, {"no_repeat_ngram_size": 2}),
        ({"no_repeat_ngram": 1}, {"no_repeat_ngram_size": 1}),
        ({"beams": 3}, {"num_beams": 3}),
        ({"beams": 4, "length_penalty": 0.5}, {"num_beams": 4, "length_penalty": 0.5}),
    ],
    ids=str,
)
def test_the_text_of_transformers(gpt2, ours, theirs):
    folder, oracle, tokenizer = gpt2
    texts, expected = [*TEXTS, "a", "of any", "MIT"], []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt")
        ids = oracle.generate(**inputs, max_new_tokens=12, pad_token_id=0, **theirs)[0]
        expected.append(
            tokenizer.decode(ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        )
    assert len(set(map(len, expected))) > 1
    assert continuations(folder, texts, **ours) == expected


@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"top_k": 9}, {"top_p": 0.8}], ids=str)
def test_the_same_alone_batched_and_without_the_cache(gpt2, options):
    together = continuations(gpt2[0], [*TEXTS, ""], **options)
    assert continuations(gpt2[0], [*TEXTS, ""], batch_size=1, **options) == together
    assert continuations(gpt2[0], [*TEXTS, ""], cache=False, **options) == together


@pytest.mark.parametrize(
    "options", [{"top_k": 3}, {"top_p": 0.5, "temperature": 0.5}, {"top_k": 1}], ids=str
)
def test_sampling_follows_the_probabilities(gpt2, options):
    folder, oracle, tokenizer = gpt2
    inputs = tokenizer("the", return_tensors="pt")
    scores = oracle.generate(
        **inputs,
        **{"top_k": 0, **options},
        do_sample=True,
        max_new_tokens=1,
        pad_token_id=0,
        output_scores=True,
        return_dict_in_generate=True,
    ).scores[0][0]
    expected = Counter()
    for token, probability in enumerate(scores.softmax(0).tolist()):
        expected[tokenizer.decode([token], skip_special_tokens=True)] += probability
    drawn = Counter(continuations(folder, ["the"] * 2000, 500, max_new_tokens=1, **options))
    assert {text: n / 2000 for text, n in drawn.items()} == pytest.approx(
        dict(+expected), abs=0.035
    )


def test_generated_tokens_count_against_the_positions(gpt2):
    long = "房间很干净" * 100
    assert continuations(gpt2[0], ["other " + long]) == continuations(gpt2[0], [long])
    with pytest.raises(UserError, match="max_new_tokens is 200, but the model has only 200"):
        continuations(gpt2[0], ["a"], max_new_tokens=200)
