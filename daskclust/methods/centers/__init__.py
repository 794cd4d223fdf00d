"""The search for thousands of centres, in memory or by regions."""
