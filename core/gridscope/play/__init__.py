"""Policies, the teams that they form, and the batches of episodes that they play."""
