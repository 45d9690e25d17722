"""Help, and that every shipped config makes a model."""

import re

import pytest
import yaml

from lit_bert.cli.compose import built_in_configs
from lit_bert.cli.main import COMMANDS, main
from lit_bert.registry import TASKS
from tests.helpers import SAMPLES, SMALL, json_lines, lit_bert, task_for

FILES = {
    "classify": "reviews_val.tsv",
    "tag": "entities_val.txt",
    "segment": "words_val.txt",
    "relate": "relations_val.jsonl",
    "span": "questions_val.jsonl",
    "seq2seq": "titles_val.tsv",
    "rerank": "faq_val.csv",
    "pretrain": "corpus_val.txt",
    "lm": "corpus_val.txt",
    "embed": "reviews_new.txt",
}


def help_of(capsys, *arguments):
    try:
        main(arguments)
    except SystemExit as stop:
        assert stop.code == 0
    return capsys.readouterr().out


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_fits_a_screen(capsys, command):
    lines = help_of(capsys, command, "--help").splitlines()
    assert lines[0].startswith(f"usage: lit-bert {command}")
    assert len(lines) <= 40 and max(map(len, lines)) <= 100


@pytest.mark.parametrize("task", TASKS)
def test_with_a_task_it_fits_two(capsys, task):
    text = help_of(capsys, "fit", "-c", f"task/{task}", "--help")
    assert f"Options of task {task}:" in text and len(text.splitlines()) <= 70
    assert ("--model.crf " in text) == (task in ("tag", "segment"))


def test_a_word_finds_its_options_and_all_is_all(capsys):
    found = help_of(capsys, "fit", "-c", "task/tag", "--help", "_lr")
    assert {"--model.crf_lr", "--model.head_lr"} <= set(found.split())
    assert "--data.train" not in found
    assert "--trainer.num_nodes" in help_of(capsys, "fit", "-c", "task/tag", "--help", "all")
    with pytest.raises(SystemExit):
        main(["fit", "--help", "nonsense"])
    assert "no option has 'nonsense'" in capsys.readouterr().err


@pytest.mark.parametrize("task", TASKS)
def test_every_option_of_ours_is_explained(capsys, task):
    for group in ("model.", "data."):
        text = help_of(capsys, "fit", "-c", f"task/{task}", "--help", group)
        entries = re.findall(rf"^  (--{group}\S+)(.*?)(?=^  --|\Z)", text, re.DOTALL | re.MULTILINE)
        assert len(entries) > 10
        assert [name for name, words in entries if words.strip()[:1] in ("", "[")] == []


def test_info_says_what_each_config_is(capsys):
    info = help_of(capsys, "info")
    for name in built_in_configs():
        assert re.search(rf"^{name} +\w.*\.$", info, re.MULTILINE)


@pytest.mark.parametrize("name", built_in_configs())
def test_every_shipped_config_instantiates(capsys, tmp_path, pretrain_run, name):
    group = name.split("/")[0]
    options = ["-c", f"task/{task_for(name)}", "-c", name]
    config = yaml.safe_load(help_of(capsys, "fit", *options, "--print_config"))
    assert config["model"]["architecture"]["positions"] >= 512
    task = config["task"]
    if group == "recipes" or task == "embed":
        options += ["--model.pretrained", pretrain_run]
    elif group != "size":
        options += SMALL
    if config["model"].get("layers"):  # The small model has only two.
        options += ["--model.layers", 1]
    part = "predict" if task == "embed" else "train"
    options += [f"--data.{part}", SAMPLES / FILES[task], "--output", tmp_path / "rows.jsonl"]
    lit_bert("inspect", *options)
    assert json_lines(tmp_path / "rows.jsonl")[0]["tokens"]
