"""The steps of the papers: seeding, sampling, trimming, concentration and the search."""
