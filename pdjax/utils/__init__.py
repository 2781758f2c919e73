"""Host-side utilities: atomic writes, prefetching, plotting and text output."""
