"""Compare two seeded samples of outcomes."""

from collections import Counter


def assert_alike(ours, theirs):
    """Pearson's statistic for two samples of one size must be within 4 deviations of its mean."""
    ours, theirs = Counter(ours), Counter(theirs)
    assert ours.total() == theirs.total()
    both = ours + theirs
    statistic = sum((ours[outcome] - theirs[outcome]) ** 2 / n for outcome, n in both.items())
    freedom = len(both) - 1
    assert statistic <= freedom + 4 * (2 * freedom) ** 0.5 + 4, (ours, theirs)
