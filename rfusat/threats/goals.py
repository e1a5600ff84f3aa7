"""What counts as an attacker's success. Attacks know it only as a mask of safe answers."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rfusat.errors import UserError
from rfusat.settings import Settings, setting


@dataclass(frozen=True)
class Goal(Settings):
    """Any class but the true one."""

    def __str__(self) -> str:
        return ""

    def safe(self, classes: int) -> Tensor:
        """[true class, answer]: whether that answer is no success."""
        return torch.eye(classes, dtype=torch.bool)


@dataclass(frozen=True)
class Target(Goal):
    """One named class, for the frames of all others."""

    target: int = setting(low=0)

    def __str__(self) -> str:
        return f"towards class {self.target}"

    def safe(self, classes: int) -> Tensor:
        if self.target >= classes:
            raise UserError(f"The model has {classes} classes, so none is number {self.target}.")
        return super().safe(classes) | (torch.arange(classes) != self.target)


@dataclass(frozen=True)
class OtherGroup(Goal):
    """A class outside the true one's group. `groups` numbers the group of each class."""

    groups: tuple[int, ...] = setting()

    def __str__(self) -> str:
        return "between groups"

    def safe(self, classes: int) -> Tensor:
        if len(self.groups) != classes:
            raise UserError(f"Give a group for each of the {classes} classes, not {self.groups}.")
        return torch.tensor(self.groups)[:, None] == torch.tensor(self.groups)
