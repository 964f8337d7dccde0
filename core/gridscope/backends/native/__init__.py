"""Machine code: rules are traced with JAX, and compiled by `compiler` with LLVM."""
