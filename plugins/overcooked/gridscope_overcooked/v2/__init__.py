"""The scope `overcooked_v2`: OvercookedV2, as JaxMARL publishes it."""
