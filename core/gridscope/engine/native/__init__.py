"""The native backend: an env's rules, traced with JAX and compiled."""
