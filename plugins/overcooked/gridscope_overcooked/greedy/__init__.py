"""The policy `greedy`: a scripted cook for every kitchen, written as array code."""
