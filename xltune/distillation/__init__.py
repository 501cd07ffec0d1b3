"""What `--do_distill` is made of: the rows that a student learns from, and how each kind of student starts."""
