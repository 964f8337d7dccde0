"""The parts that every grid scope gets, offered through the same hooks as anyone's."""

from collections.abc import Iterator

from gridscope.engine.parts import FeatureExtractor
from gridscope.engine.plugins.hookspecs import hookimpl
from gridscope.grid.contact.handlers import standard_handlers
from gridscope.grid.contact.record import InteractionHandler
from gridscope.grid.observe.features import label_features, standard_features
from gridscope.grid.observe.pixels import pixel_features
from gridscope.grid.world import GridWorld


@hookimpl
def gridscope_interaction_handlers(world: GridWorld) -> Iterator[InteractionHandler]:
    yield from standard_handlers(world)


@hookimpl
def gridscope_feature_extractors(world: GridWorld) -> Iterator[FeatureExtractor]:
    yield from standard_features(world)
    yield from label_features(world)
    yield from pixel_features(world)
