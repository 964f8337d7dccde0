"""NumPy: rules run as plain Python, and never import JAX."""
