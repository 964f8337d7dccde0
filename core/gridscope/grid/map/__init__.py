"""The map: layouts, the tables that they compile to, and cells."""
