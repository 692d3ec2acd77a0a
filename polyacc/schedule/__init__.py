"""The model to a tree that says what runs in order, what in parallel, and with which strategy."""
