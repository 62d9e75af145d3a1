"""The scene file, and the sources of scenes."""
