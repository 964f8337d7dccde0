"""PPO and behaviour cloning. Installing it adds `gridscope train` and `gridscope clone`."""

from gridscope_train.cloning import clone
from gridscope_train.runs import train
from gridscope_train.settings import Settings

__all__ = ["Settings", "clone", "train"]
