"""The programs at the top of a portable folder. They are copied there, and never imported here."""
