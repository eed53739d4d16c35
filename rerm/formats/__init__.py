"""Files that users bring: `data` reads labelled rows and claims, and `models` reads models."""
