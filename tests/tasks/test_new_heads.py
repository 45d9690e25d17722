"""How a new head starts on a pretrained model."""

import json
import math

import pytest
import torch

from lit_bert.model.heads import OutputLayer
from lit_bert.tasks import Classify, ClassifyData, SpanData, SpanQA, Tag, TagData
from tests.helpers import SAMPLES, SHAPE

TASKS = {
    "classify": (Classify, ClassifyData, SAMPLES / "reviews_val.tsv"),
    "tag": (Tag, TagData, SAMPLES / "entities_val.txt"),
    "span": (SpanQA, SpanData, SAMPLES / "questions_val.jsonl"),
}
TRUNCATED = 0.88  # The standard deviation of a unit normal that is cut off at 2.


def prepared(name, file=None, **options):
    task, data, sample = TASKS[name]
    torch.manual_seed(0)
    task = task(**options)
    task.prepare(data(train=file or sample, val=file or sample), "fit")
    (layer,) = (layer for layer in task.modules() if isinstance(layer, OutputLayer))
    return task, layer


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """A classifier of other labels than any test has, so that its head is replaced."""
    folder = tmp_path_factory.mktemp("pretrained")
    (file := folder / "other.tsv").write_text("text\tlabel\n好\tx\n坏\ty\n平\tz\n", "utf-8")
    prepared("classify", file, architecture=SHAPE)[0].save_folder(folder / "model")
    return folder / "model"


@pytest.mark.parametrize(
    ("width", "outputs", "std"),
    [
        *[(1024, 16, 0.02), (768, 16, 0.02), (512, 16, 0.055), (384, 16, 0.113), (128, 16, 0.113)],
        *[(384, 1, 0.028), (384, 2, 0.028), (384, 5000, 0.17)],
    ],
)
def test_the_scale_follows_the_width_and_the_outputs(width, outputs, std):
    torch.manual_seed(0)
    layer = OutputLayer(width, outputs, init_std=0.5)
    layer.scale_for_fine_tuning()
    assert layer.weight.std().item() == pytest.approx(TRUNCATED * std, rel=0.06)


@pytest.mark.parametrize("name", TASKS)
def test_only_a_head_on_a_pretrained_encoder_that_learns_is_scaled(name, pretrained):
    _, plain = prepared(name, pretrained=pretrained, head_init="bert")
    _, scaled = prepared(name, pretrained=pretrained)
    std = 0.02 * math.sqrt(2) * math.log2(scaled.out_features)
    torch.testing.assert_close(scaled.weight, plain.weight * std / plain.init_std)
    assert not scaled.bias.any()
    assert torch.equal(prepared(name, pretrained=pretrained, freeze="all")[1].weight, plain.weight)
    assert prepared(name, architecture=SHAPE)[1].weight.abs().max() <= 2 * plain.init_std


@pytest.fixture
def topics(tmp_path):
    labels = [["often", "seldom"], *[["often"]] * 79, *[[]] * 19, ["seldom"]]
    lines = (json.dumps({"text": f"好 {n}", "label": x}) + "\n" for n, x in enumerate(labels))
    (file := tmp_path / "topics.jsonl").write_text("".join(lines), "utf-8")
    return file


@pytest.mark.parametrize(
    ("options", "probabilities"),
    [
        ({}, [0.8, 0.02]),
        ({"class_weights": {"seldom": 49, "often": 0}}, [0.02, 0.5]),
        ({"class_weights": "balanced"}, [0.5, 0.5]),
        ({"head_init": "bert"}, [0.5, 0.5]),
    ],
)
def test_each_of_several_labels_starts_at_its_frequency(pretrained, topics, options, probabilities):
    _, layer = prepared("classify", topics, pretrained=pretrained, **options)
    assert layer.bias.sigmoid().tolist() == pytest.approx(probabilities, abs=0.006)


def test_a_head_that_is_kept_stays_as_it_was(pretrained, topics, tmp_path):
    task, first = prepared("classify", topics, pretrained=pretrained, head_init="bert")
    task.save_folder(tmp_path / "model")
    _, kept = prepared("classify", topics, pretrained=tmp_path / "model")
    torch.testing.assert_close(kept.state_dict(), first.state_dict(), rtol=0, atol=0)


def test_what_a_subclass_gives_its_head_stays(pretrained, topics):
    class Chosen(Classify):
        def build(self):
            super().build()
            self.head.classifier.weight.data.fill_(0.25)
            self.head.classifier.bias.data.fill_(-4)

    task = Chosen(pretrained=pretrained)
    task.prepare(ClassifyData(train=topics, val=topics), "fit")
    assert task.head.classifier.weight.unique().tolist() == [0.25]
    assert task.head.classifier.bias.tolist() == [-4, -4]


def test_a_subclass_may_wrap_the_layer_and_use_the_usual_names(pretrained, topics):
    class Wrapped(Classify):
        def build(self):
            super().build()
            self.initialize_head()

        def initialize_head(self):
            self.head.classifier = self.head_init(self.head.classifier)

        def head_init(self, layer):
            return torch.nn.Sequential(torch.nn.Tanh(), layer)

    task = Wrapped(pretrained=pretrained)
    task.prepare(ClassifyData(train=topics, val=topics), "fit")
    layer = task.head.classifier[1]
    assert layer.weight.abs().max() > 2 * layer.init_std
