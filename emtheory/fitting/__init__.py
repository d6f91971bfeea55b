"""From a model and data to a `Fit`: starts, runs, and what is said of them."""
