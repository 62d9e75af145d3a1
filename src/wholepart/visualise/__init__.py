"""Pictures of data and of what models make of it."""
