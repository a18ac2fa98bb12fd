"""Reading figures back."""

import numpy as np


def draw(plot, *arguments, **options):
    return list(np.ravel(plot(*arguments, show=False, **options)))


def texts(artists):
    return [each.get_text() for each in artists]


def legend(axes):
    return texts(axes[0].figure.legends[0].get_texts())
