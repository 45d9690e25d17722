"""How the command opens a model, and the mistakes that stop it before it listens."""

import json
import shutil
import socket
import sys

import pytest

from lit_bert.errors import UserError
from lit_bert.tasks import Embed
from tests.helpers import lit_bert
from tests.serve.servers import ask, assert_same, make_server, serving

SUBCLASS = """\
from lit_bert.tasks import Classify

class Signed(Classify):
    def decode(self, outputs, example, row):
        return {"signed": example.texts[0]}
"""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max_queue=0"], "--max_queue must be at least 1"),
        (["--port=70000"], "--port must be"),
        (["--host="], "--host is empty"),
        (["--model.treshold=0.5"], "--model.treshold"),
        (["--model.pretrained=x"], "serve takes no --model.pretrained"),
        (["--model.quantize=int8", "--trainer.precision=bf16-mixed"], "needs fp32"),
        (["--data.predict=x"], "--data.predict"),
        (["--data.max_length=49"], "the model takes only 48 tokens"),
        (["--data.long_texts=all"], "long_texts"),
    ],
)
def test_a_wrong_option(runs, options, cause):
    with pytest.raises(UserError, match=cause):
        make_server(runs / "classify", *options)


def test_a_taken_port_an_empty_key_and_a_missing_extra(runs, monkeypatch, capsys):
    def error_of(*options):
        with pytest.raises(SystemExit):
            lit_bert("serve", runs / "classify", *options)
        return capsys.readouterr().err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1, port {port}" in error_of("--port", port)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "pip install 'lit-bert[serve]'" in error_of()
    monkeypatch.setenv("LIT_BERT_API_KEY", "")
    assert "LIT_BERT_API_KEY is empty" in error_of()


def test_only_the_user_may_choose_a_module(runs, tmp_path, monkeypatch):
    folder = shutil.copytree(runs / "classify/model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["lit_bert"] |= {"class": "signed_task:Signed", "is_subclass": True}
    (folder / "config.json").write_text(json.dumps(config))
    (tmp_path / "signed_task.py").write_text(SUBCLASS)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="add --task signed_task:Signed"):
        make_server(folder)
    assert "signed_task" not in sys.modules
    with serving(folder, "--task", "signed_task:Signed") as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert ask(server, {"inputs": ["好"]}).json == {"predictions": [{"signed": "好"}]}


def test_any_encoder_serves_as_an_embedder(runs):
    task = Embed(pretrained=runs / "classify", pooling="cls", prompt="好: ")
    options = ("--task=embed", "--model.pooling=cls", "--model.prompt", "好: ")
    with serving(runs / "classify", *options) as server:
        assert_same(ask(server, {"inputs": ["酒店"]}).json["predictions"], task.predict(["酒店"]))
