"""One trainer for the six GANs. Tensors are (direction, cell, feature), and only a CycleGAN has a way back."""

import torch
from torch.nn.functional import l1_loss, mse_loss, softplus

from ntsc.baselines._networks import FoldTensors, Perceptrons, training_steps
from ntsc.baselines._protocol import Fold, Rival, Transformed

# Without this and the gradient penalty, a short training on RNA ends further from its target than it began.
_FEATURE_MATCHING = 100.0

_NOISE_WIDTH = 32
# The conditional GAN's labels: whether a cell is treated, and whether it is out of sample.
_SOURCE = (0.0, 0.0)
_TARGET = (1.0, 0.0)
_QUERY = (0.0, 1.0)
_PREDICTION = (1.0, 1.0)


class _Translator:
    """Generators from cells to cells."""

    label_width = 0
    gradient_penalty = 0.3

    def __init__(
        self, cells: FoldTensors, rival: Rival, inputs: str, cycle: float, identity: float, residual: bool
    ) -> None:
        self.cells = cells
        self.batch_size = rival.batch_size
        self.cycle = cycle
        self.identity = identity
        self.residual = residual
        self.directions = 2 if cycle else 1
        widths = (cells.width, rival.hidden, rival.hidden, cells.width)
        self.networks = Perceptrons(self.directions, widths, cells, output_gain=0.1 if residual else 1.0)
        self.controls = torch.cat([cells.source, cells.query]) if inputs == "source_and_query" else cells.source

    def _generate(self, x: torch.Tensor) -> torch.Tensor:
        return _floored(x + self.networks(x) if self.residual else self.networks(x), self.cells)

    def draw(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | float]:
        """Give real cells, generated cells, and the generators' loss apart from the adversarial one."""
        arms = torch.stack([self.cells.batch(arm, self.batch_size) for arm in (self.controls, self.cells.target)])
        given = arms[: self.directions]
        real = arms.flip(0)[: self.directions]
        fake = self._generate(given)
        loss: torch.Tensor | float = 0.0
        if self.cycle:
            loss += self.cycle * l1_loss(self._generate(fake.flip(0)), real)
        if self.identity:
            loss += self.identity * l1_loss(self._generate(real), real)
        return real, fake, loss

    def results(self) -> list[torch.Tensor]:
        return [self._generate(x.expand(self.directions, -1, -1))[0] for x in (self.cells.query, self.cells.source)]


class _Sampler:
    """A generator from noise and a label to a cell. The discriminator is shown the label too."""

    directions = 1
    label_width = 2
    gradient_penalty = 1.0

    def __init__(self, cells: FoldTensors, rival: Rival) -> None:
        self.cells = cells
        self.per_label = max(rival.batch_size // 2, 1)
        widths = (_NOISE_WIDTH + self.label_width, rival.hidden, rival.hidden, cells.width)
        self.networks = Perceptrons(1, widths, cells)
        self.labels = torch.cat([self._labels(label, self.per_label) for label in (_SOURCE, _TARGET, _QUERY)], 1)

    def _labels(self, label: tuple[float, float], count: int) -> torch.Tensor:
        # Scaled to weigh as much as the noise, among which two bits would otherwise be lost.
        return (torch.tensor(label, device=self.cells.device) - 0.5).expand(1, count, -1) * _NOISE_WIDTH**0.5

    def _generate(self, labels: torch.Tensor) -> torch.Tensor:
        noise = self.cells.noise(1, labels.shape[1], _NOISE_WIDTH)
        return _floored(self.networks(torch.cat([noise, labels], 2)), self.cells)

    def draw(self) -> tuple[torch.Tensor, torch.Tensor, float]:
        sets = (self.cells.source, self.cells.target, self.cells.query)
        real = torch.cat([self.cells.batch(cells, self.per_label) for cells in sets])[None]
        return torch.cat([real, self.labels], 2), torch.cat([self._generate(self.labels), self.labels], 2), 0.0

    def results(self) -> list[torch.Tensor]:
        wanted = ((_PREDICTION, self.cells.query), (_TARGET, self.cells.source))
        return [self._generate(self._labels(label, len(cells)))[0] for label, cells in wanted]


def _floored(x: torch.Tensor, cells: FoldTensors) -> torch.Tensor:
    """Give a generator exact zeros, by whose absence a discriminator would know every generated cell."""
    return x if cells.floor is None else (x - cells.floor).relu() + cells.floor


@torch.enable_grad()
def train_gan(fold: Fold, rival: Rival, inputs: str, *, cycle: float, identity: float, residual: bool) -> Transformed:
    """Train one variant with the non-saturating loss, stepping generators and discriminators together."""
    cells = FoldTensors(fold)
    generators: _Sampler | _Translator
    if inputs == "noise_and_label":
        generators = _Sampler(cells, rival)
    else:
        generators = _Translator(cells, rival, inputs, cycle, identity, residual)
    widths = (cells.width + generators.label_width, rival.hidden, max(rival.hidden // 2, 1), 1)
    judges = Perceptrons(generators.directions, widths, cells)

    for _ in training_steps(generators.networks.parameters + judges.parameters, rival, (0.5, 0.9), "Training a GAN"):
        real, fake, own_loss = generators.draw()
        real = real.detach().requires_grad_()
        real_features = judges.features(real)
        fake_features = judges.features(fake)
        real_score = judges.output(real_features)
        fake_score = judges.output(fake_features)

        (slope,) = torch.autograd.grad(real_score.sum(), real, create_graph=True)
        judges_loss = (softplus(fake_score) + softplus(-real_score)).mean()
        judges_loss += generators.gradient_penalty * slope.square().sum(-1).mean()
        judges_loss.backward(inputs=judges.parameters, retain_graph=True)

        mismatch = mse_loss(fake_features.mean(1), real_features.detach().mean(1))
        generators_loss = softplus(-fake_score).mean() + _FEATURE_MATCHING * mismatch + own_loss
        generators_loss.backward(inputs=generators.networks.parameters)

    with torch.no_grad():
        return Transformed(*map(cells.unscaled, generators.results()))
