"""Drawing predicted cells: the autoencoder, and the quantile maps of its neurons."""
