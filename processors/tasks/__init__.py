"""Tasks that are opened by name: the built-in data sets and users' own processors."""
