"""The scope `overcooked_v1`: the first Overcooked of JaxMARL."""
