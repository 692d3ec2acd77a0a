"""Loop IR to isl: domains, accesses, dependences, and the guards that remove checks."""
