"""One file that holds an env's config, its state and whatever else a run needs to go on."""
