"""What `--compare` is made of: the models, the rows that can test them all, and what is shown."""
