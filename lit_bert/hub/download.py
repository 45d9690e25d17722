"""Downloads the files of one commit from the Hugging Face hub into its cache."""

import copy
import logging
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Self

import huggingface_hub
from huggingface_hub import constants, errors

from lit_bert.errors import UserError
from lit_bert.write_errors import is_write_failure, write_error

log = logging.getLogger(__name__)

_PATIENCE = 2.0  # With a cached copy at hand, the hub has this many seconds to answer.
_PAUSES = (0.25, 1.0)  # The seconds before each repeat of a failed request.
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class HubError(UserError):
    """The hub did not say what a repository holds, so a cached copy may serve instead."""


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Take `NAME` or `NAME@REVISION`."""
        name, _, revision = text.partition("@")
        return cls(name, revision or "main")

    def __str__(self) -> str:
        return self.name if self.revision == "main" else f"{self.name}@{self.revision}"

    @property
    def cache(self) -> Path:
        return Path(constants.HF_HUB_CACHE, "--".join(["models", *self.name.split("/")]))

    @property
    def is_pinned(self) -> bool:
        return bool(re.fullmatch("[0-9a-f]{40}", self.revision))

    @property
    def reference(self) -> Path:
        """The cache's file with the commit that the revision last stood for."""
        return self.cache / "refs" / self.revision

    @property
    def cached_commit(self) -> str | None:
        if self.is_pinned:
            return self.revision
        return self.reference.read_text().strip() if self.reference.is_file() else None


class Snapshot:
    """The files of one commit, as far as the cache has them."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self.repository = repository
        self.commit = commit
        self.folder = repository.cache / "snapshots" / commit
        self.subfolder = ""  # Of the repository. `folder` ends with it.
        self.unknown: list[str] = []  # The files that are not cached, but may exist on the hub.
        self.seldom_read: set[str] = set()  # If one is unknown, the task that reads it warns.

    def within(self, subfolder: str) -> Self:
        """The same snapshot, whose files are named from a subfolder."""
        inner = copy.copy(self)
        inner.folder, inner.subfolder = self.folder / subfolder, subfolder
        return inner

    def has(self, file: str) -> bool:
        if (self.folder / file).is_file():
            return True
        file = self.full_name(file)
        return not self._absence_mark(file).is_file() and self._fetch(file)

    def full_name(self, file: str) -> str:
        return str(PurePosixPath(self.subfolder, file))

    def first_of(self, files: Sequence[str]) -> str | None:
        return next(filter(self.has, files), None)

    def _absence_mark(self, file: str) -> Path:
        return self.repository.cache / ".no_exist" / self.commit / file

    def _fetch(self, file: str) -> bool:
        self.unknown.append(file)
        return False


class OnlineSnapshot(Snapshot):
    """It downloads what the cache lacks."""

    def _fetch(self, file: str) -> bool:
        name = self.repository.name
        try:
            if _commit_with(name, self.commit, file, _PAUSES):
                huggingface_hub.hf_hub_download(name, file, revision=self.commit)
                return True
        except Exception as error:  # The hub's and its HTTP client's errors share no base class.
            raise _explain(error, self.repository, file) from error
        with suppress(OSError):  # The cache may be read-only.
            self._absence_mark(file).parent.mkdir(parents=True, exist_ok=True)
            self._absence_mark(file).touch()
        return False


def was_never_requested(file: Path) -> bool:
    """Whether a file would lie in the cache, which neither has it nor knows that it is absent."""
    cache = next((x.parent for x in file.parents if x.name == "snapshots"), None)
    if file.is_file() or not (cache and cache.name.startswith("models--")):
        return False
    return not (cache / ".no_exist" / file.relative_to(cache / "snapshots")).is_file()


def download(
    repository: Repository, landmarks: Sequence[str], collect: Callable[[Snapshot], str | None]
) -> Path:
    """Return a folder with one commit's files: the latest, or the cached one if the hub fails.

    The repository must have one of the `landmarks`. `collect` asks a snapshot for each file that
    it can use, and names a necessary one that is missing.
    """
    commit = repository.cached_commit
    cached = Snapshot(repository, commit) if commit else None
    missing = collect(cached) if cached else landmarks[0]
    if cached and repository.is_pinned and not (missing or cached.unknown):
        return cached.folder
    try:
        latest = OnlineSnapshot(repository, _latest_commit(repository, landmarks, not missing))
        if absent := collect(latest):
            raise UserError(f"{repository} on the hub has no {absent}")
    except HubError as error:
        return _fall_back(repository, cached, missing, error)
    if latest.commit != commit:  # Until all was there, the cache kept pointing to the older copy.
        with suppress(OSError):  # The cache may be read-only.
            repository.reference.parent.mkdir(parents=True, exist_ok=True)
            repository.reference.write_text(latest.commit)
    return latest.folder


def _fall_back(
    repository: Repository, cached: Snapshot | None, missing: str | None, error: HubError
) -> Path:
    if not (cached and cached.folder.is_dir()):
        raise UserError(f"there is no folder {repository}, and {error}") from error
    if missing:
        raise UserError(f"{error}. The cached copy in {cached.folder} lacks {missing}") from error
    if not constants.HF_HUB_OFFLINE:
        log.warning("Warning: using the cached copy of %s, as %s.", repository, error)
    if files := " or ".join(x for x in cached.unknown if x not in cached.seldom_read):
        log.warning(
            "Warning: assuming that %s has no %s, as the cache has none.", repository, files
        )
    return cached.folder


def _latest_commit(repository: Repository, landmarks: Sequence[str], is_cached: bool) -> str:
    for file in landmarks:
        ask = partial(_commit_with, repository.name, repository.revision, file)
        try:
            commit = _within(_PATIENCE, partial(ask, ())) if is_cached else ask(_PAUSES)
        except Exception as error:
            raise _explain(error, repository, file) from error
        if commit:
            return commit
    raise HubError(
        f"the hub at {constants.ENDPOINT} has no {' or '.join(landmarks)} for {repository}; check "
        "the name and the revision"
    )


def _commit_with(name: str, revision: str, file: str, pauses: Sequence[float]) -> str | None:
    """The commit of a revision, or None if the hub says that it has no such file."""
    url = huggingface_hub.hf_hub_url(name, file, revision=revision)
    try:
        metadata = huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except Exception as error:
        status = _status(error)
        if status == 404:  # A mirror may send it without the hub's EntryNotFound header.
            return None
        may_pass = status is None or status == 429 or status >= 500
        if not (pauses and may_pass) or constants.HF_HUB_OFFLINE:
            raise
        time.sleep(pauses[0])
        return _commit_with(name, revision, file, pauses[1:])
    if not re.fullmatch(r"\w+", metadata.commit_hash or ""):
        raise errors.FileMetadataError("its answer names no commit")
    return metadata.commit_hash


def _within(seconds: float, ask: Callable[[], str | None]) -> str | None:
    """A request's own timeout covers neither the DNS lookup nor the sum over a host's addresses."""
    answer: Future[str | None] = Future()

    def run() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # A pool's thread would delay the exit.
    return answer.result(seconds)


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _explain(error: BaseException, repository: Repository, file: str) -> UserError:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    # The hub's Rust downloader reports a full disk only in words.
    if is_write_failure(error) or "No space left on device" in str(error):
        return write_error(repository.cache, error, "HF_HOME can name another place for the cache")
    return HubError(_cause(error, repository, file))


def _cause(error: BaseException, repository: Repository, file: str) -> str:
    hub, name, status = f"the hub at {constants.ENDPOINT}", repository.name, _status(error)
    if constants.HF_HUB_OFFLINE:
        return f"offline mode (HF_HUB_OFFLINE) forbids downloading {repository}"
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated; accept its terms at {constants.ENDPOINT}/{name}, and {_LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"{hub} has no such model; check the name, or if it is private, {_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{hub} has no revision {repository.revision!r} of {name}"
    if status in (401, 403):
        return f"{hub} denies access to {file} (HTTP {status}); {_LOG_IN}"
    if status:
        return f"{hub} answered HTTP {status} for {file}; try again later"
    if isinstance(error, errors.FileMetadataError):
        return f"{constants.ENDPOINT} does not answer as a hub does; check HF_ENDPOINT"
    detail = str(error).partition("\n")[0] or "timed out"
    return f"the connection to {hub} failed for {file} ({detail}); HF_ENDPOINT can name a mirror"
