"""Users' own tables: finds the header, the columns and the kind of task, then streams examples."""
