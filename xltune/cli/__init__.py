"""The commands: reading a command line, help, and tuning the process that they own."""
