"""Trained models from the hub, scored as they are."""

import math

import pytest
import torch
import transformers

from lit_bert.tasks import LM, LMData
from tests.helpers import lit_bert, metrics

pytestmark = pytest.mark.real

GPT2 = "openai-community/gpt2"


def score(task, model, file, folder, *options):
    lit_bert(
        *("test", "-c", f"task/{task}", "--model.pretrained", model, "--data.test", file),
        *("--trainer.default_root_dir", folder, *options),
    )
    return metrics(folder)


@torch.no_grad()
def test_the_perplexity_of_gpt2(data, hub, tmp_path):
    file, oracle = (
        data / "wikitext2/test.txt",
        transformers.GPT2LMHeadModel.from_pretrained(hub(GPT2)),
    )
    ours = score("lm", GPT2, file, tmp_path, "--data.max_length", 1024)["test/perplexity"]
    windows, total, count = LMData(test=file, max_length=1024, batch_size=1), 0, 0
    LM(pretrained=GPT2).prepare(windows, "test")
    for batch in windows.test_dataloader():
        ids = batch.packed.ids[None]
        total += oracle(ids, labels=ids, use_cache=False).loss.item() * len(batch.targets)
        count += len(batch.targets)
    print(f"{count} tokens: ours {ours:.4f}, transformers {math.exp(total / count):.4f}")
    assert ours == pytest.approx(math.exp(total / count), rel=1e-3)


def test_the_greedy_text_of_gpt2(data, hub):
    oracle = transformers.GPT2LMHeadModel.from_pretrained(hub(GPT2))
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    lines = (data / "wikitext2/test.txt").read_text("utf-8").split("\n")
    prompts = [
        " ".join(line.split()[: 3 + 4 * i])
        for i, line in enumerate([x for x in lines if len(x) > 300][:8])
    ]
    records = LM(pretrained=GPT2, generation={"max_new_tokens": 32}).predict(prompts)
    for prompt, record in zip(prompts, records, strict=True):
        ids = oracle.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=32)[0]
        assert record["text"] == tokenizer.decode(ids, skip_special_tokens=True)
