"""One visit and no covariates: all persons share one grid of latent values."""
