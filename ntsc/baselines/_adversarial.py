"""One trainer for the six GANs. Tensors are (direction, cell, feature), and only a CycleGAN has a way back."""

import torch
from torch.nn.functional import l1_loss, mse_loss, softplus

from ntsc.baselines._networks import Cells, Perceptrons, adam_steps
from ntsc.baselines._protocol import Fold
from ntsc.baselines._rival import Adversarial, Transformed

# Without this and the gradient penalty, a short training on RNA ends further from its target than it began.
_FEATURE_MATCHING = 100.0

_NOISE_WIDTH = 32
# The conditional GAN's labels: whether a cell is treated, and whether it is out of sample.
_SOURCE, _TARGET, _QUERY, _PREDICTION = (0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)


class _Translator:
    """Generators from cells to cells."""

    label_width, gradient_penalty = 0, 0.3

    def __init__(self, cells: Cells, variant: Adversarial) -> None:
        self.cells, self.variant = cells, variant
        self.directions = 2 if variant.cycle else 1
        widths = (cells.width, variant.hidden, variant.hidden, cells.width)
        self.networks = Perceptrons(self.directions, widths, cells, output_gain=0.1 if variant.residual else 1.0)
        self.controls = torch.cat([cells.source, cells.query]) if variant.inputs == "source_and_query" else cells.source

    def _generate(self, x: torch.Tensor) -> torch.Tensor:
        return _floored(x + self.networks(x) if self.variant.residual else self.networks(x), self.cells)

    def draw(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | float]:
        """Give real cells, generated cells, and the generators' loss apart from the adversarial one."""
        arms = torch.stack(
            [self.cells.batch(arm, self.variant.batch_size) for arm in (self.controls, self.cells.target)]
        )
        given, real = arms[: self.directions], arms.flip(0)[: self.directions]
        fake = self._generate(given)
        loss: torch.Tensor | float = 0.0
        if self.variant.cycle:
            loss += self.variant.cycle * l1_loss(self._generate(fake.flip(0)), real)
        if self.variant.identity:
            loss += self.variant.identity * l1_loss(self._generate(real), real)
        return real, fake, loss

    def results(self) -> list[torch.Tensor]:
        return [self._generate(x.expand(self.directions, -1, -1))[0] for x in (self.cells.query, self.cells.source)]


class _Sampler:
    """A generator from noise and a label to a cell. The discriminator is shown the label too."""

    directions, label_width, gradient_penalty = 1, 2, 1.0

    def __init__(self, cells: Cells, variant: Adversarial) -> None:
        self.cells, self.per_label = cells, max(variant.batch_size // 2, 1)
        widths = (_NOISE_WIDTH + self.label_width, variant.hidden, variant.hidden, cells.width)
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


def _floored(x: torch.Tensor, cells: Cells) -> torch.Tensor:
    """Give a generator exact zeros, by whose absence a discriminator would know every generated cell."""
    return x if cells.floor is None else (x - cells.floor).relu() + cells.floor


@torch.enable_grad()
def transform(fold: Fold, variant: Adversarial) -> Transformed:
    """Train one variant with the non-saturating loss, stepping generators and discriminators together."""
    cells = Cells(fold)
    generators = _Sampler(cells, variant) if variant.inputs == "noise_and_label" else _Translator(cells, variant)
    widths = (cells.width + generators.label_width, variant.hidden, max(variant.hidden // 2, 1), 1)
    judges = Perceptrons(generators.directions, widths, cells)

    for _ in adam_steps(generators.networks.parameters + judges.parameters, variant, (0.5, 0.9), "Training a GAN"):
        real, fake, own_loss = generators.draw()
        real = real.detach().requires_grad_()
        real_features, fake_features = judges.features(real), judges.features(fake)
        real_score, fake_score = judges.output(real_features), judges.output(fake_features)

        (slope,) = torch.autograd.grad(real_score.sum(), real, create_graph=True)
        judges_loss = (softplus(fake_score) + softplus(-real_score)).mean()
        judges_loss += generators.gradient_penalty * slope.square().sum(-1).mean()
        judges_loss.backward(inputs=judges.parameters, retain_graph=True)

        mismatch = mse_loss(fake_features.mean(1), real_features.detach().mean(1))
        generators_loss = softplus(-fake_score).mean() + _FEATURE_MATCHING * mismatch + own_loss
        generators_loss.backward(inputs=generators.networks.parameters)

    with torch.no_grad():
        return Transformed(*map(cells.unscaled, generators.results()))
