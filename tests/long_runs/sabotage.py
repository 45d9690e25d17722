"""Callbacks that do a run harm, if the environment says so. A resumed run has them too."""

import os
import signal
import subprocess

import lightning

OPTION = "--trainer.callbacks+=tests.long_runs.sabotage.Signaller"


class Signaller(lightning.Callback):
    """SIGNAL is like `SIGTERM 4 group`: within that step, to the process group or to a rank."""

    def on_after_backward(self, trainer, task):
        name, step, whom = os.environ.get("SIGNAL", "- 0 -").split()
        if int(step) != trainer.global_step + 1:
            return
        if whom == "group" and (trainer.is_global_zero or os.getpgrp() == os.getpid()):
            # From outside, as a scheduler's is: the workers do obey their own main process.
            command = f"kill -s {name.removeprefix('SIG')} -- -{os.getpgrp()}"
            subprocess.run(["bash", "-c", command], check=True, start_new_session=True)
        elif whom == str(trainer.global_rank):
            os.kill(os.getpid(), signal.Signals[name])
