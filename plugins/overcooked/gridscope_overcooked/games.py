"""The three games, by the name of their scope."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gridscope as gs

from gridscope_overcooked.ai import features as ai_features
from gridscope_overcooked.ai import rules as ai_rules
from gridscope_overcooked.ai import scope as ai_scope
from gridscope_overcooked.classic import features as classic_features
from gridscope_overcooked.classic import rules as classic_rules
from gridscope_overcooked.classic import scope as classic_scope
from gridscope_overcooked.v2 import features as v2_features
from gridscope_overcooked.v2 import rules as v2_rules
from gridscope_overcooked.v2 import scope as v2_scope


class Game(NamedTuple):
    scope: gs.GridScope
    kitchen: Callable[[gs.GridWorld], Any]
    features: Callable[[Any], Iterable[gs.FeatureExtractor]]


GAMES = {
    game.scope.name: game
    for game in (
        Game(classic_scope.SCOPE, classic_rules.ClassicKitchen, classic_features.features),
        Game(ai_scope.SCOPE, ai_rules.AiKitchen, ai_features.features),
        Game(v2_scope.SCOPE, v2_rules.V2Kitchen, v2_features.features),
    )
}
