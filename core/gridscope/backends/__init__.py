"""The ways to run rules. No other layer asks which backend it is on."""
