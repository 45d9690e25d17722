"""Trains gensim's skip-gram on the tokens that a run of `variant/skipgram` has learnt from.

Run it as `python -m benchmarks.gensim_peer RUN CORPUS OUTPUT`. It takes the width and the context
from the run, keeps gensim's own learning rate and five epochs, and writes word2vec's text format.
"""

import argparse
import time
from pathlib import Path

import yaml
from gensim.models import Word2Vec
from tokenizers import Tokenizer


def train(run: Path, corpus: Path, output: Path) -> None:
    config = yaml.safe_load((run / "config.yaml").read_text("utf-8"))
    context = config["pretraining"]["context"]
    tokenizer = Tokenizer.from_file(str(run / "model/tokenizer.json"))
    tokenizer.no_truncation()
    documents = corpus.read_text("utf-8").split("\n\n")
    texts = [tokenizer.encode(each, add_special_tokens=False).tokens for each in documents]
    began = time.process_time()
    model = Word2Vec(
        texts,
        sg=1,
        vector_size=config["model"]["architecture"]["hidden_size"],
        window=context["window"],
        negative=context["negatives"],
        sample=context["subsampling"],
        min_count=1,
        workers=1,
    )
    print(f"gensim trained for {time.process_time() - began:.0f} seconds of CPU time.")
    model.wv.save_word2vec_format(str(output))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "corpus", "output"):
        parser.add_argument(name, type=Path)
    train(**vars(parser.parse_args()))
