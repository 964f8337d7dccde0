"""PPO for gridscope. Installing it adds `gridscope train`, and `train` does the same in Python."""

from gridscope_train.runs import train
from gridscope_train.settings import Settings

__all__ = ["Settings", "train"]
