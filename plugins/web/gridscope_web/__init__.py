"""Play in a browser. The package adds the command `gridscope serve`."""
