"""Find policies by name or by path, and seat them in teams."""

from gridscope.policies.finding import PolicyLike
from gridscope.policies.team import Team

__all__ = ["PolicyLike", "Team"]
