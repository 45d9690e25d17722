"""Trains a model for a moment, exports it, and runs what its card says."""

import re
from contextlib import chdir

from lit_bert.cli.main import main
from tests.helpers import SAMPLES, SMALL, lit_bert

# What a Chinese model's card runs on.
TEXT, QUESTION = "张伟在北京工作。", "张伟在哪里工作？"
_FILES = {
    "classify": "reviews_val.tsv",
    "tag": "entities_val.txt",
    "segment": "words_val.txt",
    "span": "questions_val.jsonl",
    "seq2seq": "titles_val.tsv",
    "pretrain": "corpus.txt",
    "lm": "corpus.txt",
}


def fit(run, task, *options, file=None):
    """Large weights, so that a wrong mask or position would change the outputs."""
    file = file or SAMPLES / _FILES[task]
    lit_bert(
        *("fit", "-c", f"task/{task}", *SMALL, "--model.architecture.init_std", 0.3),
        *("--data.train", file, "--data.val", file, "--trainer.limit_val_batches", 1),
        *("--trainer.max_steps", 2, "--trainer.default_root_dir", run, *options),
    )
    return run


def export(*options):
    main(["export", *map(str, options)])


def results_of_card(folder):
    """The `result` of each piece of Python, by the name in its heading."""
    card, results = (folder / "README.md").read_text("utf-8"), {}
    with chdir(folder):
        for name, section in re.findall(r"## With (.+)\n((?:(?!\n## )[\s\S])*)", card):
            for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
                exec(code, names := {})
                results[name] = names["result"]
    return results
