"""Trains a model for a moment, exports it, and runs what its card says."""

import re
from contextlib import chdir

from lit_bert.cli.main import main
from tests.helpers import SAMPLES, SMALL, lit_bert

# What a Chinese model's card runs on.
TEXT = "张伟在北京工作。"
_FILES = {
    "classify": "reviews_val.tsv",
    "tag": "entities_val.txt",
    "segment": "words_val.txt",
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


def snippets_of_card(folder):
    """Runs each piece of Python. Gives the name in its heading, and the names that it defined."""
    card, snippets = (folder / "README.md").read_text("utf-8"), []
    with chdir(folder):
        for name, section in re.findall(r"## With (.+)\n((?:(?!\n## )[\s\S])*)", card):
            for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
                exec(code, names := {})
                snippets.append((name, names))
    return snippets


def results_of_card(folder):
    return {library: names["result"] for library, names in snippets_of_card(folder)}
