"""Complex numbers and records, alone or in arrays, as the real numbers and arrays that they are made of."""
