"""The runtime of a `distributed` cluster."""
