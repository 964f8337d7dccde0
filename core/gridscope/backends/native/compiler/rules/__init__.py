"""How each primitive becomes loops. Each module has a table of rules, by JAX's names."""

from gridscope.backends.native.compiler.frame import Rule
from gridscope.backends.native.compiler.rules import arithmetic, control, indexing, reductions

RULES: dict[str, Rule] = {
    **arithmetic.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **control.RULES,
}
