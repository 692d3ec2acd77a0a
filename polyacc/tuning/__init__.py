"""The search for the fastest choices, and the record of what it found."""
