"""Bundled plugins. They use only what any other plugin can."""
