"""Chinese is tagged, segmented and searched by character, also where a token spans several."""

import pytest

from lit_bert import load
from lit_bert.data.tokenization.files import read_tokenizer
from tests.data.published import write_tokenizer
from tests.export.exports import export, snippets_of_card
from tests.export.languages import stories, write_lines
from tests.export.same_answers import CASES, NEW_MODEL
from tests.helpers import lit_bert, metrics


def inside_tokens(story):
    """Each entity loses its last character, and each word is cut before its last."""
    story.entities = [[start, end - 1, kind] for start, end, kind in story.entities]
    story.words = [part for word in story.words for part in (word[:-1], word[-1]) if part]
    story.places = [1]  # Every question has an answer.
    return story


STORIES = [inside_tokens(story) for story in stories(["chinese"], [1] * 32, 0)]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("crf", "roformer"),
        ("crf", "deberta-v2"),
        ("crf", "modernbert"),
        ("segment", "mmbert"),
        ("segment", "xlm-roberta"),
        ("span", "roformer"),
        ("span", "deberta-v2"),
    ],
)
def test_spans_that_end_inside_a_token(tmp_path, case, name):
    case, folder, run = CASES[case], write_tokenizer(tmp_path / name, name), tmp_path / "run"
    encoded = read_tokenizer(folder).encode_with_offsets([story.text for story in STORIES])
    ends = [story.entities[-1][1] for story in STORIES]
    assert sum(end not in offsets for end, (_, offsets) in zip(ends, encoded, strict=True)) > 16

    records = list(map(case.labelled, STORIES))
    options = () if case.task == "span" else ("--data.ends", "exclusive")
    file = write_lines(tmp_path / "data.jsonl", records)
    lit_bert(
        *("fit", "-c", f"task/{case.task}", *NEW_MODEL, "--data.tokenizer", folder, *options),
        *("--data.train", file, "--data.val", file, "--data.max_length", 64, "--model.lr", 2e-2),
        *("--trainer.max_steps", 40, "--trainer.val_check_interval", 40),
        *("--trainer.check_val_every_n_epoch", "null", "--trainer.default_root_dir", run),
    )
    assert metrics(run)[f"val/{case.perfect[0]}"] == 1

    export(run, "--format", "hf", "--output", out := tmp_path / "out")
    assert "Each answer was the same as lit_bert's" in (out / "README.md").read_text("utf-8")
    [predict] = [names["predict"] for _, names in snippets_of_card(out) if "predict" in names]
    inputs = [tuple(record[key] for key in case.keys) for record in records]
    items = [texts if len(texts) > 1 else texts[0] for texts in inputs]
    for found in (
        load(run / "checkpoints/last.ckpt").predict(items),
        load(out).predict(items),
        [predict(*texts) for texts in inputs],
    ):
        assert [x | case.as_gold(y, x) for x, y in zip(records, found, strict=True)] == records
