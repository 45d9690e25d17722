"""Model folders that both lit_bert and transformers open."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.settings import PRECISIONS, Settings
from lit_bert.data.tokenization.files import save_tokenizer
from lit_bert.registry import task_named
from lit_bert.training.module import Task


def random_bert(task: str, settings: Settings, use: str = "") -> AbstractContextManager[Path]:
    config = transformers.BertConfig(**settings.config)
    return random_model(transformers.AutoModelForPreTraining, config, task, settings, use)


@contextmanager
def random_model(
    auto_class: Any, config: Any, task: str, settings: Settings, use: str = ""
) -> Iterator[Path]:
    """Yield a model with random weights and a newly trained tokenizer, so nothing is downloaded."""
    vocab_size = min(config.vocab_size, settings.config["vocab_size"])  # The same for all shapes.
    data = task_named(task).data_class(train=settings.file(use or task), vocab_size=vocab_size)
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        auto_class.from_config(config).save_pretrained(folder)
        save_tokenizer(data.new_tokenizer(), Path(folder), config.max_position_embeddings)
        yield Path(folder)


def predicting_in(dtype: torch.dtype, task: Task[Any]) -> Task[Any]:
    """Make the task predict as it would after training in this dtype."""
    task.predict(["a"])  # It loads the weights, and with them the precision that they came with.
    task.trained_precision = PRECISIONS[dtype]
    return task.eval()


def inference_forms(
    auto_class: Any, folder: Path, dtype: torch.dtype
) -> dict[str, tuple[Any, Any]]:
    """Return each way for transformers to run in a dtype, as a model and a context manager."""

    def load(weights: torch.dtype) -> Any:
        return auto_class.from_pretrained(folder, dtype=weights, attn_implementation="sdpa").eval()

    @contextmanager
    def autocast() -> Iterator[None]:
        # Under `inference_mode`, autocast would not cache the weights that it casts.
        with torch.no_grad(), torch.autocast("cpu", dtype):
            yield

    if dtype == torch.float32:
        return {"fp32": (load(dtype), torch.inference_mode)}
    return {
        "bf16 weights": (load(dtype), torch.inference_mode),
        "autocast": (load(torch.float32), autocast),
    }
