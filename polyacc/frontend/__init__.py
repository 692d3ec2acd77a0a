"""Source to loop IR, with all typing done."""
