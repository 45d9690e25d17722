"""`make results`."""

import pytest

from benchmarks.results import PAGE, main, read_rows
from lit_bert.cli.compose import built_in_configs

ROWS = """
```sh
# make results ARGS=good
mkdir -p $RUN
cp $DATA/input $RUN/output
```

```sh
# make results ARGS=bad
false
mkdir -p $RUN
```
"""


@pytest.fixture
def rerun(tmp_path):
    (tmp_path / "page.md").write_text(ROWS)
    (data := tmp_path / "my data").mkdir()
    (data / "input").write_text("text")
    places = ["--data", str(data), "--runs", str(tmp_path / "runs")]
    return lambda *options: main([*places, *options], tmp_path / "page.md")


def test_every_recipe_has_a_row():
    commands = " ".join(read_rows(PAGE.read_text("utf-8")).values()).split()
    recipes = {name for name in built_in_configs() if name.startswith("recipes/")}
    assert recipes == {word for word in commands if word.startswith("recipes/")}


def test_a_row_runs_once(tmp_path, rerun, capsys):
    rerun("good")
    assert (tmp_path / "runs/good/output").read_text() == "text"
    with pytest.raises(SystemExit):
        rerun("good")
    assert "away, or choose other --runs" in capsys.readouterr().err


def test_a_row_stops_at_its_first_failure(tmp_path, rerun):
    with pytest.raises(SystemExit, match="bad failed"):
        rerun("bad")
    assert not (tmp_path / "runs/bad").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "some of good, bad"),
        (["ugly"], "some of"),
        (["good", "--data", "none"], "no data sets"),
    ],
)
def test_mistakes(rerun, capsys, options, message):
    with pytest.raises(SystemExit):
        rerun(*options)
    assert message in capsys.readouterr().err
