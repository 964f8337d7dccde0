"""Trees of arrays, dtypes, random numbers, and what every backend must do with them."""
