"""Descent, online learning, and the flow."""
