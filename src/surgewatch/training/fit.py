"""The training loop: Algorithm 1 of the paper, with the default recipe's additions."""

import copy
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from surgewatch.core.errors import InputError
from surgewatch.core.progress import Progress
from surgewatch.training.checkpoint import Checkpoint
from surgewatch.training.hyperparameters import Epoch, Hyperparameters
from surgewatch.training.network import Network

log = logging.getLogger(__name__)

Batch = tuple[Tensor, Tensor]
"""Windows [B, T, d], and the label of each verdict that the network gives for them, flattened."""

_WARM_UP = 0.05
# Below this many activations in a batch, threads cost more than they save.
_SMALL_BATCH = 1 << 16


class BatchSampler(Protocol):
    """What a network is trained on."""

    steps: int
    """Batches in an epoch."""
    state: Tensor
    """What carries over from one epoch to the next."""
    position_weights: Tensor
    """How much the verdict at each position counts in the loss, or one weight for all."""

    def batches(self, rng: np.random.Generator) -> Iterator[Batch]: ...

    def learn(self, losses: Tensor) -> None:
        """Takes the loss of every verdict of the epoch just drawn."""

    def validation_batches(self) -> Iterator[Batch]: ...


def best_device() -> torch.device:
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return accelerator or torch.device("cpu")


@contextmanager
def _threads_for(settings: Hyperparameters) -> Iterator[None]:
    usual = torch.get_num_threads()
    if settings["batch_size"] * settings["window"] * settings["width"] <= _SMALL_BATCH:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


class _Blur:
    """Noisy and half-hidden inputs teach the network doubt, and so when to trust the window.

    Fresh random numbers would take a sixth of a step, so batches take slices of one stock.
    """

    def __init__(self, settings: Hyperparameters, rng: np.random.Generator, like: Tensor) -> None:
        self._noise, self._hidden = settings["input_noise"], settings["input_dropout"]
        self._rng = rng
        size = 4 * settings["batch_size"] * settings["window"] * like.shape[-1]
        self._normal = torch.randn(size, device=like.device)
        self._uniform = torch.rand(size, device=like.device)

    def _slice(self, stock: Tensor, like: Tensor) -> Tensor:
        start = int(self._rng.integers(len(stock) - like.numel()))
        return stock[start : start + like.numel()].view(like.shape)

    def __call__(self, windows: Tensor) -> Tensor:
        if self._noise:
            windows = windows.add(self._slice(self._normal, windows), alpha=self._noise)
        if self._hidden:
            share = 2 * self._hidden * torch.rand_like(windows[..., :1])
            windows = windows * (self._slice(self._uniform, windows) > share)
        return windows


class Trainer:
    def __init__(self, network: Network, settings: Hyperparameters, sampler: BatchSampler) -> None:
        self.network = network.to(best_device())
        self.settings = settings
        self.history: list[Epoch] = []
        self.kept_epoch = 0
        self._sampler = sampler
        self._kept_weights = network.state_dict()
        # Without weight decay, AdamW is the paper's Adam.
        self._optimizer = torch.optim.AdamW(
            network.parameters(),
            settings["learning_rate"],
            betas=(0.9, 0.99 if settings["anneal"] else 0.999),
            weight_decay=settings["weight_decay"],
            fused=True,
        )

    def fit(self, seed: int, checkpoint: Checkpoint, progress: Progress | None = None) -> None:
        self._resume(checkpoint)
        patience = self.settings["patience"]
        while len(self.history) < self.settings["epochs"]:
            if patience and len(self.history) - self.kept_epoch >= patience:
                break
            # Each epoch has its own seed, so a resumed run continues exactly as a whole one would.
            rng = np.random.default_rng([seed, len(self.history)])
            torch.manual_seed(rng.integers(1 << 62))
            with _threads_for(self.settings):
                epoch = Epoch(self._train_epoch(rng, progress), *self._validate())
            if not math.isfinite(epoch.training_loss + (epoch.validation_loss or 0)):
                raise InputError("training diverged: lower the learning rate")
            if not patience or self._is_best(epoch):
                self.kept_epoch = len(self.history) + 1
                self._kept_weights = copy.deepcopy(self.network.state_dict())
            self.history.append(epoch)
            self._save(checkpoint)
            self._log(epoch)
        self.network.load_state_dict(self._kept_weights)

    def _is_best(self, epoch: Epoch) -> bool:
        best = self.history[self.kept_epoch - 1].validation_loss if self.history else None
        return best is None or epoch.validation_loss is None or epoch.validation_loss < best

    def _train_epoch(self, rng: np.random.Generator, progress: Progress | None) -> float:
        steps = self._sampler.steps
        total = steps * self.settings["epochs"]
        self.network.train()
        blur, losses = None, []
        batches = self._sampler.batches(rng)
        for step, (windows, labels) in enumerate(batches, steps * len(self.history)):
            blur = blur or _Blur(self.settings, rng, windows)
            loss = functional.cross_entropy(
                self.network(blur(windows)).flatten(0, 1),
                labels,
                label_smoothing=self.settings["label_smoothing"],
                reduction="none",
            )
            self._optimizer.zero_grad()
            weighted = loss.view(len(windows), -1) * self._sampler.position_weights
            weighted.mean().backward()  # type: ignore[no-untyped-call]
            if self.settings["anneal"]:
                self._anneal(step, total)
            self._optimizer.step()
            losses.append(loss.detach())
            if progress:
                progress(step + 1, total)
        all_losses = torch.cat(losses).cpu()
        self._sampler.learn(all_losses)
        return all_losses.mean().item()

    def _anneal(self, step: int, total: int) -> None:
        factor = min((step + 1) / (_WARM_UP * total), 1 - step / total)
        group = self._optimizer.param_groups[0]
        group["lr"] = self.settings["learning_rate"] * factor
        torch.nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True)

    @torch.no_grad()
    def _validate(self) -> tuple[float | None, float | None]:
        self.network.eval()
        judged = [
            (self.network(windows).flatten(0, 1), labels)
            for windows, labels in self._sampler.validation_batches()
        ]
        if not judged:
            return None, None
        scores, truth = (torch.cat(part) for part in zip(*judged, strict=True))
        accuracy = (scores.argmax(dim=1) == truth)[truth >= 0].float().mean()
        return functional.cross_entropy(scores, truth).item(), accuracy.item()

    def _log(self, epoch: Epoch) -> None:
        text = f"Epoch {len(self.history)}: training loss {epoch.training_loss:.4f}"
        if epoch.validation_loss is not None:
            text += f", validation loss {epoch.validation_loss:.4f}"
            text += f", validation accuracy {epoch.validation_accuracy:.4f}"
        log.info("%s", text)

    def _save(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(
            {
                "weights": self.network.state_dict(),
                "optimizer": self._optimizer.state_dict(),
                "kept_weights": self._kept_weights,
                "kept_epoch": self.kept_epoch,
                "history": [astuple(epoch) for epoch in self.history],
                "sampler": self._sampler.state,
            }
        )

    def _resume(self, checkpoint: Checkpoint) -> None:
        if state := checkpoint.load():
            self.network.load_state_dict(state["weights"])
            self._optimizer.load_state_dict(state["optimizer"])
            self._kept_weights, self.kept_epoch = state["kept_weights"], state["kept_epoch"]
            self.history = [Epoch(*epoch) for epoch in state["history"]]
            self._sampler.state = state["sampler"]
            log.info("Resuming after epoch %d, from %s.", len(self.history), checkpoint.path)
