"""The scope `overcooked_ai`: the game of Carroll et al. (2019)."""
