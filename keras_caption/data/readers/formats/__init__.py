"""Turning files into tables of records. What a field means is left to `fields`."""
