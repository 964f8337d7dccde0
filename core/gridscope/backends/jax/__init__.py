"""JAX: rules are traced, and compiled by XLA."""
