"""Mathematics on small arrays, and the records that every layer passes around."""
