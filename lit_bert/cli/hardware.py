"""The devices and the precision of a command, where its options leave them open."""

import logging
import os
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lsf import LSFEnvironment
from lightning.fabric.plugins.environments.mpi import MPIEnvironment
from lightning.pytorch.plugins import Precision

from lit_bert.cli.compose import Composition
from lit_bert.cli.environment import is_typed, launched_layout
from lit_bert.runs.checkpoint import KEY
from lit_bert.training.precision import default_precision

log = logging.getLogger(__name__)


class Hardware:
    def __init__(self, options: dict[str, Any], composition: Composition, fitting: bool) -> None:
        self.options = options  # The Trainer's.
        self.typed = composition.typed
        self.resumed = composition.checkpoint[KEY] if fitting and composition.checkpoint else None
        self.chose_devices = False

    def trainer_options(self) -> dict[str, Any]:
        devices = self._devices()
        layout = launched_layout(self.options | {"devices": devices}, self.typed)
        self.chose_devices = devices != self.options["devices"] and "devices" not in layout
        return {"devices": devices, "precision": self._precision()} | layout

    def report_idle_gpus(self, trainer: Trainer) -> None:
        is_on_gpu = trainer.strategy.root_device.type == "cuda"
        if self.chose_devices and is_on_gpu and trainer.num_devices < torch.cuda.device_count():
            log.info(
                "Using %s of %s GPUs. To use all, add -c trainer/ddp; each then takes a batch of "
                "--data.batch_size.",
                trainer.num_devices,
                torch.cuda.device_count(),
            )

    def _devices(self) -> Any:
        """To Lightning `auto` means every GPU, which would multiply the batch size unasked.

        Saved configs hold `auto` too, so it counts as a choice only where it was typed.
        """
        options = self.options
        if options["devices"] != "auto" or is_typed("devices", self.typed):
            return options["devices"]
        if options["strategy"] != "auto" or options["num_nodes"] > 1 or self._is_in_a_cluster():
            return "auto"
        if self.resumed is not None:  # It keeps its batch size.
            # A checkpoint that does not count its ranks is from when `auto` meant every GPU.
            ranks = self.resumed.get("ranks")
            has_gpus = options["accelerator"] != "cpu" and torch.cuda.is_available()
            return min(ranks, torch.cuda.device_count()) if ranks and has_gpus else "auto"
        is_started_by_hand = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
        return "auto" if is_started_by_hand else 1

    def _is_in_a_cluster(self) -> bool:
        """torchrun and srun are left to `launched_layout`, which knows their sizes."""
        is_named = self._has_plugin(ClusterEnvironment)
        return is_named or LSFEnvironment.detect() or MPIEnvironment.detect()

    def _precision(self) -> Any:
        if self.options["precision"] is not None or self._has_plugin(Precision):
            return self.options["precision"]
        precision = default_precision(self.options["accelerator"])
        began_in_fp32 = self.resumed is not None and self.resumed.get("precision") == "32-true"
        return "32-true" if precision == "16-mixed" and began_in_fp32 else precision

    def _has_plugin(self, kind: type) -> bool:
        plugins = self.options["plugins"]
        return any(
            isinstance(x, kind) for x in (plugins if isinstance(plugins, list) else [plugins])
        )
