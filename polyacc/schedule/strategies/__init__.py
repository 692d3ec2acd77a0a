"""One module for each way to map a parallel band onto hardware."""
