"""Published embedders give the vectors of sentence-transformers, also after our training."""

import shutil

import numpy as np
import pytest

from lit_bert import load
from lit_bert.tasks import Embed
from tests.faults.foreign import update_json
from tests.helpers import lit_bert
from tests.tasks.embedders import peer, vectors

pytestmark = pytest.mark.real

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {
    "minilm": MINILM,
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e5": "intfloat/e5-small-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "cls": MINILM,
}
TEXTS = [
    "How do I reset my password?",
    "  Zoë's café in São Paulo opens at 10:30.\n",
    "这家酒店的房间很干净，NBA球迷也喜欢。",
    "",
    " ".join(f"Parcel {number} left the depot a day late." for number in range(70)),  # Too long.
]
PAIRS = """query\tpositive
How do I reset my password?\tChoose "Forgot password" on the sign-in page.
When will my parcel come?\tDelivery takes three working days.
Can I pay in cash?\tWe accept cards and bank transfers only.
Where is your office?\tYou will find us beside the station.
"""


def assert_same(found, wanted, label):
    difference = np.abs(found - wanted).max()
    print(f"{label}: {difference:.1e}")
    assert difference < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_an_embedder_as_published_and_as_trained(hub, name, tmp_path):
    folder, prompts = hub(MODELS[name]), ()
    if name == "cls":
        folder = shutil.copytree(folder, tmp_path / "cls")
        flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
        update_json(folder / "1_Pooling/config.json", **flags)
    if name == "e5":
        prompts = ("--model.query_prompt", "query: ", "--model.document_prompt", "passage: ")
    published = peer(folder).encode(TEXTS, batch_size=1)
    assert_same(vectors(Embed(pretrained=folder), TEXTS), published, f"{name}, published")

    (tmp_path / "pairs.tsv").write_text(PAIRS)
    lit_bert(
        *("fit", "-c", "task/embed", "--model.pretrained", folder, *prompts),
        *("--data.train", tmp_path / "pairs.tsv", "--data.val_share", 0, "--model.warmup", 0),
        *("--trainer.max_steps", 2, "--trainer.default_root_dir", tmp_path / "run"),
    )
    ours, theirs = load(tmp_path / "run"), peer(tmp_path / "run/model")
    trained = theirs.encode(TEXTS, batch_size=1)
    assert np.abs(trained - published).max() > 1e-3
    assert_same(vectors(ours, TEXTS), trained, f"{name}, trained")
    if prompts:
        assert theirs.prompts == {"query": "query: ", "document": "passage: "}
        queries = vectors(ours, TEXTS[:3], prompt="query")
        assert_same(queries, theirs.encode_query(TEXTS[:3]), f"{name}, trained, queries")
