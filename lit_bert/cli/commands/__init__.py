"""The commands that are not LightningCLI's own. Each is a module of its name."""

import argparse
from typing import NoReturn

from lit_bert.errors import UserError

COMMANDS = {
    "fit": "train a model, or resume a run with --ckpt_path",
    "validate": "score a model on --data.val",
    "test": "score a model on --data.test",
    "predict": "write a JSON line for each input in --data.predict",
    "inspect": "with fit's options, show the rows as the model gets them",
    "sweep": "fit once for each point of a search, and compare",
    "mine": "add hard negatives to the pairs in --data.train, with an embedder",
    "serve": "answer HTTP requests with a model",
    "export": "write a trained model as a Hugging Face folder with a card, and as ONNX",
    "report": "write a run's curves, scores and worst mistakes as one web page",
    "slim": "remove a finished run's checkpoints, and keep its model",
    "new-task": "start a project for a task of your own",
    "info": "show versions, the active kernels, and the tasks, variants and sizes",
}


def summary_of(command: str) -> str:
    return f"{COMMANDS[command][0].upper()}{COMMANDS[command][1:]}."


class CommandParser(argparse.ArgumentParser):
    """The parser of a command that takes no config files."""

    def __init__(self, command: str, epilog: str | None = None) -> None:
        super().__init__(
            f"lit-bert {command}",
            description=summary_of(command),
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Otherwise a new option could break a script that abbreviates.
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help")
