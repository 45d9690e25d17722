"""An embedder's export has its pooling, dense layers, normalization and prompt."""

import pytest

from lit_bert import load
from tests.export.exports import export, snippets_of_card
from tests.tasks.embedders import FLAGS, PROMPTS, TEXTS, assert_close, vectors, write_old_form


@pytest.mark.parametrize(
    "options",
    [
        ("--data.long_texts", "windows"),
        ("--data.long_texts", "ends", "--model.normalize", "false", "--format", "hf"),
    ],
)
def test_every_library_gives_the_same_vectors(tmp_path, options):
    folder = write_old_form(tmp_path / "in", FLAGS, True, include_prompt=False, prompts=PROMPTS)
    exported = tmp_path / "export"
    export(folder, "--task", "embed", "--model.prompt", "query", "--output", exported, *options)
    wanted = vectors(load(exported))
    source = load(folder, prompt="query", normalize="--model.normalize" not in options)
    assert_close(wanted, vectors(source, long_texts=options[1]))
    snippets = dict(snippets_of_card(exported))
    libraries = {"transformers"} if "hf" in options else {"transformers", "ONNX Runtime"}
    assert snippets.keys() == {"lit_bert", "sentence-transformers", *libraries}
    for library in libraries:
        assert_close([snippets[library]["predict"](text)["vector"] for text in TEXTS], wanted)
    assert_close(snippets["sentence-transformers"]["model"].encode(TEXTS[:4]), wanted[:4])
    card = (exported / "README.md").read_text("utf-8")
    assert card.count("Each answer was the same") == len(libraries)
    assert "library_name: sentence-transformers" in card and "reads only the start" in card


def test_an_export_with_subfolders_is_replaced_only_if_unchanged(tmp_path, capsys):
    options = (write_old_form(tmp_path / "in", ["cls"]), "--format", "hf", "-o", tmp_path / "out")
    export(*options)
    export(*options)
    (tmp_path / "out/1_Pooling/notes.txt").touch()
    with pytest.raises(SystemExit):
        export(*options)
    assert "already holds 1_Pooling/notes.txt" in capsys.readouterr().err
