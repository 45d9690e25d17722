"""`predict` gives every thread the answers that it gives one."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import lit_bert
from lit_bert.tasks import Classify

TEXTS = ["房间很干净", "快递太慢了", "早餐很好吃", "服务很差"]


def test_a_call_that_ends_does_not_turn_dropout_on_under_another(classify_run):
    task = lit_bert.load(classify_run)
    alone = task.predict(TEXTS)
    task.train()
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def in_order(*_):
        if not first_is_in.is_set():
            first_is_in.set()
            assert second_is_in.wait(60)
        else:
            second_is_in.set()
            assert first_is_out.wait(60)

    task.register_forward_pre_hook(in_order)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(task.predict, TEXTS)
        assert first_is_in.wait(60)
        second = pool.submit(task.predict, TEXTS)
        assert first.result() == alone
        first_is_out.set()
        assert second.result() == alone
    assert all(module.training for module in task.modules())


def test_many_threads_may_make_the_first_call(classify_run):
    alone = lit_bert.load(classify_run).predict(TEXTS)
    task, start = Classify(pretrained=classify_run), threading.Barrier(8)

    def call(_):
        start.wait(60)
        return [task.predict(TEXTS) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [[alone] * 5] * 8
    assert copy.deepcopy(task).predict(TEXTS) == alone
    assert pickle.loads(pickle.dumps(task)).predict(TEXTS) == alone
