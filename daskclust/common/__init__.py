"""What every layer uses: messages, and work shared among threads."""
