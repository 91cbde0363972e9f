"""Upstream's task objects, groups and `TaskManager`, as an adapter around `task/`."""
