"""Pure, traceable image operations."""
