"""What a checkpoint remembers of its training data, so that a resumed run can notice a change."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from lit_bert.data.statistics import ExampleSummary

Groups = NDArray[np.uint64]  # For each example, a hash that it shares with the others of its group.

NOTHING_LEFT_TO_VALIDATE_ON = (
    "the training data has changed, and the examples that the checkpoint held out cannot be found "
    "in it. The others may have been trained on, so nothing is held out; give --data.val."
)


@dataclass(frozen=True)
class SeenData:
    """Checkpoints store these fields by name."""

    digest: str
    examples: int
    held_out: str = ""  # The hashes of the groups that were never trained on, in hexadecimal.

    @property
    def has_held_out(self) -> bool:
        return bool(self.held_out)

    def holding_out(self, groups: Groups) -> Self:
        return replace(self, held_out=np.unique(groups).astype("<u8").tobytes().hex())

    def holds_out(self, groups: Groups) -> NDArray[np.bool_]:
        return np.isin(groups, np.frombuffer(bytes.fromhex(self.held_out), "<u8"))

    def change_to(self, new: Self, has_val_data: bool) -> str | None:
        """A sentence for the user, if the data has changed."""
        if (self.digest, self.examples) == (new.digest, new.examples):
            return None
        counts = f"it had {self.examples:,} examples, and has {new.examples:,}"
        change = f"the training data has changed since the checkpoint: {counts}."
        if has_val_data:
            return f"{change} Any that moved to --data.val may have been trained on."
        return f"{change} No new example is held out." if self.held_out else change


@dataclass(frozen=True)
class SeenValidation:
    """All that an older checkpoint tells of the examples that it held out."""

    digest: str
    max_length: int

    @property
    def has_held_out(self) -> bool:
        return not self.matches([])

    def matches(self, held_out: Iterable[ExampleSummary]) -> bool:
        return self.digest == validation_digest([], held_out, self.max_length)


def group_hashes(summaries: Iterable[ExampleSummary]) -> Groups:
    keys = ("\0".join(each.group).encode("utf-8", "surrogatepass") for each in summaries)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64)


def training_digest(files: Sequence[Path], summaries: Iterable[ExampleSummary]) -> str:
    return _digest(xxhash.xxh3_128(), files, summaries)  # It is fast enough for a large corpus.


def validation_digest(
    files: Sequence[Path], summaries: Iterable[ExampleSummary], max_length: int
) -> str:
    return _digest(hashlib.sha256(str(max_length).encode()), files, summaries)


def _digest(digest: Any, files: Sequence[Path], summaries: Iterable[ExampleSummary]) -> str:
    """Hashes the files. For data that was held out, piped or in memory, hashes its examples."""
    if files and all(path.is_file() for path in files):
        for path in files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    else:
        for summary in summaries:
            digest.update(summary.fingerprint())
    return str(digest.hexdigest())
