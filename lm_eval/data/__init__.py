"""Data sets, users' own tables, downloads and the offline mirror."""
