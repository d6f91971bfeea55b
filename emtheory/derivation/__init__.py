"""What a derivation is made of: a model, its short cuts, and the two steps on given data."""
