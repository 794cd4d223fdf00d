"""What readers, writers and stored models share: files, credentials, marks and dimensions."""
