"""scGen's method: a variational autoencoder, and one shift in its latent space."""

import numpy as np
import torch

from ntsc.baselines._networks import FoldTensors, Perceptrons, training_steps
from ntsc.baselines._protocol import Fold, Rival, Transformed
from ntsc.baselines._shifts import mean_change, sources


@torch.enable_grad()
def train_scgen(fold: Fold, settings: Rival, *, latent: int, kl_weight: float) -> Transformed:
    """Train on all cells of `fold`, and shift by the mean of the sources' latent changes."""
    cells = FoldTensors(fold)
    hidden = (settings.hidden, settings.hidden)
    encoder = Perceptrons(1, (cells.width, *hidden, 2 * latent), cells)
    decoder = Perceptrons(1, (latent, *hidden, cells.width), cells)

    for _ in training_steps(encoder.parameters + decoder.parameters, settings, (0.9, 0.999), "Training scGen"):
        x = cells.batch(cells.all, settings.batch_size)[None]
        mean, log_variance = encoder(x).chunk(2, -1)
        codes = mean + (log_variance / 2).exp() * cells.noise(*mean.shape)
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(-1) / 2
        ((decoder(codes) - x).square().sum(-1) + kl_weight * divergence).mean().backward()

    with torch.no_grad():
        means = encoder(cells.all[None])[0, :, :latent].cpu().numpy()
        shifted = means + np.mean([mean_change(means, fold, source) for source in sources(fold)], axis=0)
        decoded = cells.unscaled(decoder(torch.tensor(shifted[None], dtype=torch.float32, device=cells.device))[0])
    return Transformed(decoded[fold.query], decoded[~fold.query & ~fold.treated])
