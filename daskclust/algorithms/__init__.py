"""Steps, trimming, samples and exact seeding: the parts of a fit that read rows."""
