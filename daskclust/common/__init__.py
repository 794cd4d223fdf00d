"""What every layer uses: messages, work shared among threads, and Dask's private names."""
