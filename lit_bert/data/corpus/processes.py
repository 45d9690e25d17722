"""Maps a function over items in loky's worker processes.

`multiprocessing` would fork a process that has threads, or run the user's script again.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from lit_bert.errors import ResourceError

Result = TypeVar("Result")

_MAX_BY_DEFAULT = 8  # This limits memory: each worker has its own tokenizer and segmenter.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1"}
_function: Callable[[Any], Any]  # A worker receives it once, because it is slow to unpickle.


def default_processes() -> int:
    import loky  # Imported late, as only a corpus needs it.

    return min(int(loky.cpu_count()), _MAX_BY_DEFAULT)


def map_in_processes(
    function: Callable[[Any], Result], items: Sequence[Any], processes: int
) -> Generator[Result, None, None]:
    """Yield the results in order. Only a few wait at a time, which limits memory."""
    count = min(processes, len(items))
    if count <= 1:
        yield from map(function, items)
        return
    import loky

    setup = {"initializer": _start_worker, "initargs": (function, os.getpid()), "env": _ONE_THREAD}
    pool = loky.ProcessPoolExecutor(count, **setup)
    try:
        futures = deque(pool.submit(_call, item) for item in items[: count + 1])
        for item in items[count + 1 :]:
            yield futures.popleft().result()
            futures.append(pool.submit(_call, item))
        yield from (future.result() for future in futures)
    except BrokenExecutor as error:
        remedy = "if it ran out of memory, lower --data.processes"
        raise ResourceError(f"a worker process ended unexpectedly; {remedy}") from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(function: Callable[[Any], Any], parent: int) -> None:
    def exit_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent ends the workers.
    threading.Thread(target=exit_with_the_parent, daemon=True).start()


def _call(item: Any) -> Any:
    return _function(item)
