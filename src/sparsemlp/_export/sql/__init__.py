"""Export to one SQL statement."""
