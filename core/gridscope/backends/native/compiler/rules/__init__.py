"""How each primitive becomes loops. Each module has a table of rules, by JAX's names."""

from gridscope.compiler.frame import Rule
from gridscope.compiler.rules import arithmetic, control, indexing, reductions, shapes, sorting

RULES: dict[str, Rule] = {
    **arithmetic.RULES,
    **shapes.RULES,
    **indexing.RULES,
    **reductions.RULES,
    **sorting.RULES,
    **control.RULES,
}
