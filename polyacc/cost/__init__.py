"""The cost model behind the target `auto`: how much work a call has, and how long each target would take."""
