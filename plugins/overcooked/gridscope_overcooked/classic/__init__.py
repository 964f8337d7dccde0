"""The scope `overcooked`: CoGrid's kitchen."""
