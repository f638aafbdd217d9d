"""One expression in a stable form, printed by a small backend for each target, or as a page."""
