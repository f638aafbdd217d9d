"""Every minimizer, on one scaled and metered objective."""
