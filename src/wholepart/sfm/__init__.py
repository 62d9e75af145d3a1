"""Poses for bare photos and videos, by structure from motion. It needs the sfm extra."""
