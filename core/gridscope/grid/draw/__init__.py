"""Drawing on one tile, which needs no world. `grid.render` makes pictures of the tiles."""
