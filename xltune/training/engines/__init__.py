"""Engines place variables, feed batches and call the shared step. They decide nothing."""
