"""The signals that ask a job to stop, and the statuses that it then exits with."""

import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def exit_status(number: int) -> int:
    """As a shell gives it."""
    return 128 + number


def exit_on(number: int, _frame: object = None) -> NoReturn:
    sys.exit(exit_status(number))


def handle_stop_signals(handler: Callable[[int, Any], object]) -> dict[int, Any]:
    """Returns the handlers that it replaced. Only the main thread can have any."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: signal.signal(number, handler) for number in STOP_SIGNALS}
