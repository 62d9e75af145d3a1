"""Sets that are generated when they are asked for."""
