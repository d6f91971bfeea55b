"""What every other part needs: types, errors, θ, and how things are shown."""
