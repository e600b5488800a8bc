"""Holds a task's weights and optimisers, and takes gradients and updates, in one process."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from xct import devices
from xct.settings.training import Schedule
from xct.training.step import Step
from xct.training.task import Task

MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Setup:
    """Where and how a task is trained."""

    device: torch.device = devices.CPU
    precision: str = "fp32"
    accumulate: int = 1
    zero: int = 0
    rank: int = 0
    world: int = 1

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")


class Loss(nn.Module):
    """A task's loss as the forward pass of one module, which is what DDP and DeepSpeed wrap."""

    def __init__(self, task: Task, setup: Setup) -> None:
        super().__init__()
        self.network, self.task, self.setup = task.network, task, setup

    def forward(self, step: Step) -> Tensor:
        with self.setup.autocast():
            return self.task.loss(step).float()


class Learner:
    """A module that is whole in this process, with its AdamW."""

    def __init__(self, module: nn.Module, schedule: Schedule) -> None:
        self.module, self.clip = module, schedule.clip
        self.parameters = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        groups = [
            {
                "params": [weight for weight in self.parameters.values() if (weight.ndim > 1) == wide],
                "weight_decay": decay,
            }
            for wide, decay in ((True, schedule.weight_decay), (False, 0.0))
        ]
        self.optimiser = torch.optim.AdamW(
            [group for group in groups if group["params"]],
            betas=(schedule.beta1, schedule.beta2),
            eps=schedule.epsilon,
            fused=True,
        )

    def gradients(self) -> list[Tensor]:
        """A weight that the loss did not use has a gradient of zero, as it does under ZeRO."""
        for weight in self.parameters.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return [weight.grad for weight in self.parameters.values() if weight.grad is not None]

    def norm(self) -> Tensor:
        """Of the gradient that the passes have left."""
        return norm_of(self.gradients())

    def update(self, rate: float, norm: Tensor) -> bool:
        """Use up the gradient, and return whether the weights changed."""
        if self.clip:
            torch._foreach_mul_(self.gradients(), (self.clip / (norm + 1e-6)).clamp(max=1))
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        self.discard()
        return True

    def discard(self) -> None:
        self.optimiser.zero_grad()

    def weights(self) -> dict[str, Tensor]:
        """The whole `state_dict`. Every rank calls this and `moments`."""
        return self.module.state_dict()

    def moments(self) -> dict[str, Tensor]:
        """Adam's whole state, by "kind/name of the weight"."""
        states = {name: self.optimiser.state.get(weight, {}) for name, weight in self.parameters.items()}
        return {f"{kind}/{name}": value for name, state in states.items() for kind, value in state.items()}

    def restore_moments(self, moments: dict[str, Tensor]) -> None:
        for name, weight in self.parameters.items() if moments else ():
            self.optimiser.state[weight] = {
                kind: moments[f"{kind}/{name}"].to(weight.device)
                if kind == "step"
                else torch.empty_like(weight).copy_(moments[f"{kind}/{name}"])
                for kind in ("step", *MOMENTS)
            }

    def close(self) -> None:
        """Let go of whatever wraps the module."""


class Engine(Learner):
    """The learner of a task's network."""

    def __init__(self, task: Task, schedule: Schedule, setup: Setup) -> None:
        super().__init__(task.network, schedule)
        self.loss: nn.Module = Loss(task, setup)
        self.setup = setup

    def backward(self, step: Step, last: bool) -> Tensor:
        """Add the gradient of one pass, and return its loss. `last` is whether it ends the step."""
        loss = self.loss(step)
        (loss / self.setup.accumulate).backward()
        return loss.detach()


def norm_of(tensors: Iterable[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors))).norm()
