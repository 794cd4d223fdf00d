"""What readers, writers and stored models share: whole-file writes, credentials, no-data marks, dimensions."""
