"""The entry point: picks the command, and turns a user's mistake into one line."""

import importlib
import io
import logging
import signal
import sys
import warnings
from collections.abc import Sequence

from lit_bert import __version__
from lit_bert.cli.commands import COMMANDS
from lit_bert.cli.environment import is_first_rank, tune_allocator
from lit_bert.cli.failures import explain_output_errors, fail
from lit_bert.errors import UserError
from lit_bert.signals import exit_on, handle_stop_signals
from lit_bert.terminal import printable

_LINE_BREAK = "\n"  # Some messages have several lines.
_OWN_PARSERS = ("serve", "export", "report", "slim", "new-task", "info")
USAGE = "\n".join(
    [
        "usage: lit-bert COMMAND [-c CONFIG]... [--OPTION VALUE]...\n",
        *(f"  {command:<10}{summary}" for command, summary in COMMANDS.items()),
        "\nexample: lit-bert fit -c task/classify --data.train train.tsv --data.val dev.tsv \\",
        "             --model.pretrained google-bert/bert-base-chinese",
        "options: lit-bert fit -c task/classify --help",
    ]
)

# Libraries warn about their use of one another, and about things that we do on purpose.
_NOT_FOR_USERS = (
    "LeafSpec",
    "JsonargparseDeprecationWarning",
    "will be removed in v5",
    "GPU available but not used",
    "smaller than the logging interval",
    "in eval mode at the start of training",  # Frozen layers are in eval mode.
    "was called before the ``update`` method",  # A rank may get no rows of a small set.
)


def main(args: Sequence[str] | None = None) -> None:
    command, *options = (sys.argv[1:] if args is None else args) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON and YAML are UTF-8 under any locale.
    handlers = handle_stop_signals(exit_on)  # An exit has no traceback, and cleans up.
    try:
        with explain_output_errors():
            _run(command, options)
    except (UserError, OSError) as error:
        fail(error, printable(str(error), keep=_LINE_BREAK))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run(command: str, options: list[str]) -> None:
    if command in ("-h", "--help"):
        print(USAGE)
    elif command == "--version":
        print(__version__)
    elif command not in COMMANDS:
        raise UserError(f"there is no command {command!r}; the commands are {', '.join(COMMANDS)}")
    elif command in _OWN_PARSERS:
        _set_up_messages()
        tune_allocator()
        importlib.import_module(f"lit_bert.cli.commands.{command.replace('-', '_')}").main(options)
    else:
        tune_allocator()  # Before any library makes a tensor.
        # This import is late, so that the usage comes at once.
        from lit_bert.cli.lightning_cli import LitBertCLI

        _set_up_messages()
        if command != "fit":  # The callbacks of training are not needed.
            warnings.filterwarnings("ignore", message="(?s).*Please add the following callbacks")
        LitBertCLI(command, options)


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, because the progress bar swaps it to keep lines apart."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage(), keep=_LINE_BREAK), file=sys.stderr)


def _set_up_messages() -> None:
    log = logging.getLogger("lit_bert")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    for library in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    for message in _NOT_FOR_USERS:
        warnings.filterwarnings("ignore", message=f"(?s).*{message}")
