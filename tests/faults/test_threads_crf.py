"""Threads that tag at once leave the CRF's weights as they are."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import torchcrf

from lit_bert.tasks import Tag, TagData
from tests.helpers import ARCHITECTURE, SAMPLES

TEXTS = ["张三在北京", "我们去上海"]


def test_a_call_that_ends_does_not_allow_illegal_tags_under_another():
    task = Tag(architecture=ARCHITECTURE)
    task.prepare(TagData(train=SAMPLES / "entities_val.txt", val_share=0), "fit")
    (crf,) = (layer for layer in task.modules() if isinstance(layer, torchcrf.CRF))
    with torch.no_grad():
        crf.transitions[~crf.legal["transitions"]] = 50.0
    transitions, alone = crf.transitions, task.predict(TEXTS)
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def in_order(*_):
        if not first_is_in.is_set():
            first_is_in.set()
            assert second_is_in.wait(60)
        else:
            second_is_in.set()
            assert first_is_out.wait(60)

    crf.register_forward_pre_hook(in_order)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(task.predict, TEXTS)
        assert first_is_in.wait(60)
        second = pool.submit(task.predict, TEXTS)
        first.add_done_callback(lambda _: first_is_out.set())
        assert [first.result(), second.result()] == [alone, alone]
    assert crf.transitions is transitions
