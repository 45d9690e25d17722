"""Prepares a large corpus through the cache: its documents, tokenizer, tokens and statistics."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import astuple
from functools import cached_property, partial
from importlib.metadata import version
from itertools import chain, compress, pairwise
from typing import Self, overload

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from lit_bert.data.corpus.cache import CacheEntry, CorpusCache, EntryWriter, digest_of_file
from lit_bert.data.corpus.corpus import UNKNOWN, Corpus, DocumentTokenizer, WindowSpans, count_kinds
from lit_bert.data.corpus.documents import Annotated, Document
from lit_bert.data.corpus.processes import map_in_processes
from lit_bert.data.objectives.masking import Unit
from lit_bert.data.splits import SplitInputs
from lit_bert.data.statistics import Statistics
from lit_bert.data.tokenization.sentences import Span
from lit_bert.data.tokenization.settings import TokenizerSettings
from lit_bert.data.tokenization.tokenizer import Tokenizer
from lit_bert.data.tokenization.tokens import Int64Array, bounds_of, code_points, in_batches
from lit_bert.errors import UserError
from lit_bert.progress import ProgressMeter

log = logging.getLogger(__name__)

Fingerprints = NDArray[np.uint64]

MB = 1_000_000
LARGE = 16 * MB  # Smaller inputs are quick to prepare in memory.
_CHUNK = 1_500_000  # The amount of text that is written, or sent to a worker, at a time.
_SAMPLE = 16 * MB  # The amount of text that a new tokenizer is trained on.


class CachedDocuments(Sequence[Document]):
    """The documents at `indices` of a cache entry, which stores each as one line of JSON."""

    def __init__(self, entry: CacheEntry, indices: Int64Array) -> None:
        self.entry, self.indices = entry, indices

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, at: int) -> Document: ...

    @overload
    def __getitem__(self, at: slice | NDArray[np.bool_]) -> Self: ...

    def __getitem__(self, at: int | slice | NDArray[np.bool_]) -> Document | Self:
        if isinstance(at, slice | np.ndarray):
            return type(self)(self.entry, self.indices[at])
        start, end = self.entry["bounds"][self.indices[at] :][:2]
        return _from_line(self.entry["lines"][start:end].tobytes())

    def cache_key(self) -> list[str]:
        return [self.entry.folder.name, xxhash.xxh3_128_hexdigest(self.indices.tobytes())]

    def sizes(self) -> Int64Array:
        """Each document's size in bytes."""
        bounds: Int64Array = self.entry["bounds"]
        return bounds[self.indices + 1] - bounds[self.indices]

    def chunks(self) -> list[Self]:
        firsts = np.flatnonzero(np.diff(bounds_of(self.sizes())[:-1] // _CHUNK, prepend=-1))
        return [self[first:after] for first, after in pairwise([*firsts, len(self)])]

    def sample(self) -> list[str]:
        """Return a fixed random sample of sentences, plus every character of the corpus."""
        random = np.random.default_rng(0)
        fraction = _SAMPLE / self.sizes().sum()
        # Each letter is doubled, so that WordPiece learns both "x" and "##x".
        texts = [each * 2 for each in self.entry.notes["characters"]] if fraction < 1 else []
        for document in self:
            texts += compress(document, random.random(len(document)) < fraction)
        return texts


def fingerprints(documents: Sequence[Document]) -> Fingerprints:
    """Hash each document's text, ignoring spaces at the ends of its sentences."""
    if isinstance(documents, CachedDocuments):
        return documents.entry["fingerprints"][documents.indices]
    texts = ("\0".join(map(str.strip, document)) for document in documents)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(_to_bytes, texts)), np.uint64)


def is_large(inputs: SplitInputs) -> bool:
    """Whether the split should be cached. Pipes and records in memory never are."""
    files = [source.path for source in inputs.sources if source.path and source.path.is_file()]
    return len(files) == len(inputs.sources) and sum(x.stat().st_size for x in files) >= LARGE


def cache_documents(
    cache: CorpusCache, inputs: SplitInputs, documents: Iterable[Document], options: object
) -> CachedDocuments:
    """Return the split's documents. `documents` is read only if they are not cached yet."""
    contents = _contents(inputs)
    was_read = False

    def write(writer: EntryWriter) -> None:
        nonlocal was_read
        log.info("Reading %s into the cache in %s (--data.cache_dir).", inputs.option, cache.folder)
        _write_documents(writer, documents)
        if _contents(inputs) != contents:
            raise UserError(f"{inputs.option}: a file changed while it was read")
        writer.notes["skipped"] = inputs.skipped_rows()
        was_read = True

    entry = cache.entry("documents", [contents, astuple(inputs.options), options], write)
    if not was_read:
        log.info("Found %s in the cache in %s.", inputs.option, cache.folder)
        inputs.recall_skipped(entry.notes["skipped"])
    return CachedDocuments(entry, np.arange(len(entry["fingerprints"])))


def _contents(inputs: SplitInputs) -> list[tuple[str, str]]:
    """Each file's suffix and hash. The rest of its name does not affect how it is read."""
    try:
        return [(each.suffix, digest_of_file(each.path)) for each in inputs.sources if each.path]
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None


def _write_documents(writer: EntryWriter, documents: Iterable[Document]) -> None:
    written = 0
    has_character = np.zeros(0x110000, bool)
    writer.append("bounds", bounds_of([]))
    with closing(ProgressMeter("Reading", unit=" MB")) as meter:
        for chunk in in_batches(documents, lambda each: sum(map(len, each)), _CHUNK):
            lines = list(map(_to_line, chunk))
            ends = bounds_of(list(map(len, lines)))[1:]
            writer.append("lines", np.frombuffer(b"".join(lines), np.uint8))
            writer.append("bounds", written + ends)
            writer.append("fingerprints", fingerprints(chunk))
            has_character[code_points("".join(chain.from_iterable(chunk)))] = True
            written += int(ends[-1])
            meter.update(written // MB)
    writer.notes["characters"] = "".join(map(chr, np.flatnonzero(has_character)))


def _to_line(document: Document) -> bytes:
    plain = [[x, x.entities, x.phrases] if isinstance(x, Annotated) else x for x in document]
    return _to_bytes(json.dumps(plain, ensure_ascii=False) + "\n")


def _from_line(line: bytes) -> Document:
    return [text if isinstance(text, str) else _annotated(*text) for text in json.loads(line)]


def _annotated(text: str, *spans: list[Span] | None) -> Annotated:
    return Annotated.of(text, *(each and [(a, b) for a, b in each] for each in spans))


def _to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class CachedCorpus(Corpus):
    def __init__(self, cache: CorpusCache, entry: CacheEntry) -> None:
        self.cache, self.entry = cache, entry
        self.tokens, self.marks = entry["tokens"], entry["marks"]
        self.sentence_starts = entry["sentence_starts"]
        self.document_starts = entry["document_starts"]
        self.counts = Counter(entry.notes["counts"])
        self.counts[Unit.CONTINUES.name] += self.counts.pop("GOES_ON", 0)  # Its name in old caches.
        self.require_tokens()

    def __reduce__(self) -> tuple[object, ...]:
        return CachedCorpus, (self.cache, self.entry)

    def windows(self, size: int, shortest: int = 1, whole_sentences: bool = False) -> WindowSpans:
        return self._cached_windows(super().windows, size, shortest, whole_sentences)

    def packed_windows(self, size: int) -> WindowSpans:
        return self._cached_windows(super().packed_windows, size)

    def _cached_windows(self, cut: Callable[..., WindowSpans], *options: int) -> WindowSpans:
        key = [self.entry.folder.name, cut.__name__, options]
        entry = self.cache.entry("windows", key, lambda x: x.append("spans", cut(*options)))
        return entry["spans"].reshape(-1, 2)


def cache_corpus(
    cache: CorpusCache, documents: CachedDocuments, tokenize: DocumentTokenizer, processes: int
) -> CachedCorpus:
    key = [documents.cache_key(), tokenize.cache_key(), version("tokenizers")]
    write = partial(_write_corpus, documents=documents, tokenize=tokenize, processes=processes)
    return CachedCorpus(cache, cache.entry("tokens", key, write))


def _write_corpus(
    writer: EntryWriter, documents: CachedDocuments, tokenize: DocumentTokenizer, processes: int
) -> None:
    log.info("Tokenizing %s documents (--data.processes).", f"{len(documents):,}")
    chunks = documents.chunks()
    counts = Counter[str]()
    written = bytes_done = 0
    with (
        closing(ProgressMeter("Tokenizing", documents.sizes().sum() // MB, unit=" MB")) as meter,
        closing(map_in_processes(tokenize, chunks, processes)) as results,
    ):
        for chunk, tokenized in zip(chunks, results, strict=True):
            writer.append("tokens", tokenized.tokens)
            writer.append("marks", tokenized.marks)
            writer.append("sentence_starts", written + tokenized.sentence_starts)
            writer.append("document_starts", written + tokenized.document_starts)
            written += len(tokenized.tokens)
            counts += count_kinds(tokenized, tokenize.tokenizer)
            bytes_done += int(chunk.sizes().sum())
            meter.update(bytes_done // MB)
    for name in ("sentence_starts", "document_starts"):
        writer.append(name, np.array([written], np.int64))
    writer.notes["counts"] = counts


def cache_tokenizer(
    cache: CorpusCache,
    documents: CachedDocuments,
    train: Callable[[list[str]], Tokenizer],
    options: object,
) -> Tokenizer:
    """Train a tokenizer on a sample, once. `options` holds all else that affects the result."""

    def write(writer: EntryWriter) -> None:
        log.info("Training a tokenizer on a sample of the text.")
        tokenizer = train(documents.sample())
        writer.notes.update(tokenizer=tokenizer.to_json(), uses_jieba=tokenizer.settings.uses_jieba)

    entry = cache.entry("tokenizer", [documents.cache_key(), options, version("tokenizers")], write)
    settings = TokenizerSettings(uses_jieba=entry.notes.get("uses_jieba", False))
    return Tokenizer.from_json(entry.notes["tokenizer"], settings)


class CorpusStatistics(Statistics):
    """Computes its figures from the token arrays and the hashes of the documents."""

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: Tokenizer,
        skipped: int,
        documents: Fingerprints,
        trained_on: Fingerprints | None,
    ) -> None:
        super().__init__((), tokenizer, 0, skipped, None if trained_on is None else ())
        self.corpus, self.documents, self.trained_on = corpus, documents, trained_on

    @property
    def _examples(self) -> int:
        return len(self.documents)

    def _tokens(self) -> tuple[ArrayLike, float]:
        return np.diff(self.corpus.document_starts), self._unknown()

    def _unknown(self) -> float:
        return self.corpus.counts[UNKNOWN] / len(self.corpus.tokens)

    @cached_property
    def _duplicates(self) -> tuple[int, int]:
        return int((np.diff(np.sort(self.documents)) == 0).sum()), 0

    @cached_property
    def _seen(self) -> int:
        return 0 if self.trained_on is None else int(np.isin(self.documents, self.trained_on).sum())
