"""The parser of the commands that take no configs."""

import argparse
from typing import NoReturn

from lit_bert.cli.main import summary_of
from lit_bert.errors import UserError


class CommandParser(argparse.ArgumentParser):
    def __init__(self, command: str, epilog: str | None = None) -> None:
        super().__init__(
            f"lit-bert {command}",
            description=summary_of(command),
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Or a new option could break a script.
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")
