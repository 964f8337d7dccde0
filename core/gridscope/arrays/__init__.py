"""Arrays, random numbers and frozen records. No other layer asks which backend it is on."""
