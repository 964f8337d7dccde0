"""Watch an env: live, in a notebook, a window or the terminal, or afterwards as a GIF."""
