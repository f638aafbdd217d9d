"""Descent, online learning, the flow, and minimizers."""
