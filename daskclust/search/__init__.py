"""The searches that find a start: by many starts, for many centres, and on a graph of neighbours."""
