"""Read the FCS files of cytometers. Each event is a row, and each channel is a column."""
