"""One very long text is predicted in bounded memory."""

import json

from tests.helpers import SAMPLES, needs_linux, python

MEASURE = """
import json, re, sys
from pathlib import Path
from lit_bert.tasks import LM, Classify, Embed, Seq2Seq, SpanQA

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024

sentence, shape = "这家酒店离车站很近，", {"layers": 1, "hidden_size": 8, "heads": 1, "ffn_size": 8}
cases = [
    (Classify, "reviews_train.tsv", sentence * 170_000),
    (Seq2Seq, "titles_train.tsv", sentence * 170_000),
    (LM, "corpus.txt", sentence * 170_000),
    (SpanQA, "questions_train.jsonl", ("哪里", sentence * 15_000)),
]
start, growth = peak(), {}
for kind, file, item in cases:
    task = kind(architecture=shape)
    task.prepare(kind.data_class(train=Path(sys.argv[1], file)))
    assert len(task.predict([item])) == 1
    growth[kind.name] = peak() - start

task = Classify(architecture=shape)
task.prepare(Classify.data_class(train=Path(sys.argv[1], "reviews_train.tsv")))
assert len(task.predict([sentence * 170_000], long_texts="windows")) == 1
growth["windows"] = peak() - start

task = Classify(architecture=shape | {"hidden_size": 768})
task.prepare(Classify.data_class(train=Path(sys.argv[1], "reviews_train.tsv")))
task.save_folder(Path(sys.argv[2], "wide"))
embed = Embed(pretrained=Path(sys.argv[2], "wide"), layers=0)
assert len(embed.predict([sentence * 20_000], long_texts="windows")) == 1
growth["wide windows"] = peak() - start
print(json.dumps(growth))
"""


@needs_linux
def test_a_long_text_needs_little_more_memory_than_a_short_one(tmp_path):
    megabytes = json.loads(python("-c", MEASURE, SAMPLES, tmp_path).stdout)
    assert len(megabytes) == 6
    assert max(megabytes.values()) < 250, megabytes
