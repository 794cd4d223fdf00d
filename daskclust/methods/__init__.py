"""The searches that find a start. Each method has a package of its own."""
