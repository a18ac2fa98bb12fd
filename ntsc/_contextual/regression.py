"""Linear models whose parameters are a weighted mean of archetypes, solved exactly and on the host."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack

CHUNK = 2048
NO_PENALTY = 1e-6
"""Just enough to keep every system solvable."""


@dataclass(frozen=True)
class Observations:
    """Cells of a regression, as arrays or tensors. Parameters are predictors by outcomes, with the offsets first."""

    x: Any
    """A column of ones, then the predictors."""
    y: Any
    importance: Any
    is_network: bool
    """Whether the predictors are the outcomes themselves, none of which may then predict itself."""

    def __getitem__(self, rows: Any) -> Observations:
        return Observations(self.x[rows], self.y[rows], self.importance[rows], self.is_network)

    def terms(self, basis: Any) -> Any:
        return (basis[:, :, None] * self.x[:, None]).reshape(len(basis), -1)

    def predict(self, basis: Any, parameters: Any) -> Any:
        """The outcomes, where each cell's parameters are its row of `basis` times the stack `parameters`."""
        return self.terms(basis) @ parameters.reshape(-1, self.y.shape[1])

    def error(self, predicted: Any) -> Any:
        return ((predicted - self.y) ** 2).mean(1) @ self.importance / self.importance.sum()


@dataclass(frozen=True)
class Penalties:
    """Ridge penalties. An infinite one keeps those parameters the same in every context."""

    shared_slopes: float = NO_PENALTY
    offsets: float = np.inf
    slopes: float = np.inf


@dataclass(frozen=True)
class NormalEquations:
    """The first column of their basis is constant, and gives the shared parameters."""

    gram: np.ndarray
    cross: np.ndarray
    n_predictors: int
    is_network: bool

    @classmethod
    def of(cls, cells: Observations, basis: np.ndarray) -> NormalEquations:
        size = basis.shape[1] * cells.x.shape[1]
        gram = np.zeros((size, size))
        cross = np.zeros((size, cells.y.shape[1]))
        for start in range(0, len(basis), CHUNK):
            part = cells[start : start + CHUNK]
            root = np.sqrt(part.importance[:, None], dtype=float)
            terms = part.terms(basis[start : start + CHUNK] * root)
            gram += terms.T @ terms
            cross += terms.T @ (part.y * root)
        return cls(gram, cross, cells.x.shape[1], cells.is_network)

    def plus(self, other: NormalEquations, sign: int = 1) -> NormalEquations:
        return replace(self, gram=self.gram + sign * other.gram, cross=self.cross + sign * other.cross)

    def solve(self, penalties: Penalties) -> np.ndarray:
        """The parameters, as basis columns by predictors by outcomes."""
        ridge = np.full((len(self.gram) // self.n_predictors, self.n_predictors), penalties.slopes, dtype=float)
        ridge[:, 0] = penalties.offsets
        ridge[0] = penalties.shared_slopes
        ridge[0, 0] = NO_PENALTY
        free = np.flatnonzero(np.isfinite(ridge))
        inverse = _inverse(self.gram[np.ix_(free, free)] + np.diag(ridge.flat[free]))
        solution = inverse @ self.cross[free]
        if self.is_network:
            # One inverse serves all genes: Lagrange multipliers hold each gene's slopes on itself at zero.
            gene = np.arange(self.n_predictors - 1)[:, None]
            own = np.nonzero(free % self.n_predictors == gene + 1)[1].reshape(len(gene), -1)
            blocks = inverse[own[:, :, None], own[:, None]]
            multipliers = np.zeros_like(solution)
            multipliers[own, gene] = np.linalg.solve(blocks, solution[own, gene, None])[..., 0]
            solution -= inverse @ multipliers
            solution[own, gene] = 0
        parameters = np.zeros_like(self.cross)
        parameters[free] = solution
        return parameters.reshape(len(ridge), self.n_predictors, -1)


def _inverse(system: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix, in a third of the time that a general one takes."""
    upper = lapack.dpotri(cholesky(system))[0]
    return upper + np.triu(upper, 1).T
