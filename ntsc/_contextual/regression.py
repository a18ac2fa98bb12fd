"""Linear models whose parameters are a weighted mean of archetypes, solved exactly for given weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

CHUNK = 2048
NO_PENALTY = 1e-6
"""Just enough to keep every system solvable."""


@dataclass(frozen=True)
class Observations:
    """Cells of a regression. Parameters are predictors by outcomes, and their first row holds the offsets."""

    x: Tensor
    """A column of ones, then the predictors."""
    y: Tensor
    importance: Tensor
    is_network: bool
    """Whether the predictors are the outcomes themselves, none of which may then predict itself."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Tensor | slice) -> "Observations":
        return Observations(self.x[rows], self.y[rows], self.importance[rows], self.is_network)

    def predict(self, basis: Tensor, parameters: Tensor) -> Tensor:
        """The outcomes, where each cell's parameters are its row of `basis` times the stack `parameters`."""
        return _products(basis, self.x) @ parameters.flatten(0, 1)

    def error(self, predicted: Tensor) -> Tensor:
        return (predicted - self.y).square().mean(1) @ self.importance / self.importance.sum()


@dataclass(frozen=True)
class Penalties:
    """Ridge penalties. None keeps those parameters the same in every context."""

    shared_slopes: float
    offsets: float | None = None
    slopes: float | None = None


@dataclass(frozen=True)
class Moments:
    """The normal equations. The first column of their basis is constant, and gives the shared parameters."""

    gram: Tensor
    cross: Tensor
    n_predictors: int
    is_network: bool

    @classmethod
    def of(cls, cells: Observations, basis: Tensor) -> "Moments":
        size = basis.shape[1] * cells.x.shape[1]
        gram, cross = (cells.y.new_zeros(size, width, dtype=torch.float64) for width in (size, cells.y.shape[1]))
        for start in range(0, len(cells), CHUNK):
            part = cells[start : start + CHUNK]
            terms = _products(basis[start : start + CHUNK].double(), part.x.double())
            weighted = (terms * part.importance[:, None]).T
            gram.addmm_(weighted, terms)
            cross.addmm_(weighted, part.y.double())
        return cls(gram, cross, cells.x.shape[1], cells.is_network)

    def plus(self, other: "Moments", sign: int = 1) -> "Moments":
        gram, cross = self.gram.add(other.gram, alpha=sign), self.cross.add(other.cross, alpha=sign)
        return Moments(gram, cross, self.n_predictors, self.is_network)

    def solve(self, penalties: Penalties) -> Tensor:
        """The parameters, as basis columns by predictors by outcomes."""
        ridge = self.gram.new_empty(len(self.gram) // self.n_predictors, self.n_predictors)
        ridge[0, 0], ridge[0, 1:] = NO_PENALTY, penalties.shared_slopes
        ridge[1:, 0], ridge[1:, 1:] = penalties.offsets or torch.inf, penalties.slopes or torch.inf
        free = ridge.isfinite().flatten().nonzero()[:, 0]
        system = self.gram[free[:, None], free] + ridge.flatten()[free].diag()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        solution = inverse @ self.cross[free]
        if self.is_network:
            # One inverse serves all genes: Lagrange multipliers hold each gene's slopes on itself at zero.
            predictor = free % self.n_predictors
            own = predictor.argsort(stable=True)[int((predictor == 0).sum()) :].view(self.n_predictors - 1, -1)
            gene = torch.arange(len(own), device=own.device)[:, None]
            multipliers = torch.zeros_like(solution)
            multipliers[own, gene] = torch.linalg.solve(inverse[own[:, :, None], own[:, None]], solution[own, gene])
            solution -= inverse @ multipliers
            solution[own, gene] = 0
        parameters = torch.zeros_like(self.cross).index_copy_(0, free, solution)
        return parameters.view(len(ridge), self.n_predictors, -1).float()


def _products(basis: Tensor, x: Tensor) -> Tensor:
    return (basis[:, :, None] * x[:, None]).flatten(1)
