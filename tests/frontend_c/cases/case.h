/* Every case is called with 0 <= n, m <= 13, and arrays of 512 elements: integers in [0, 20), floats in [1, 2). */
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CASE(name) long name(int n, int m, int *a, int *b, double *x, double *y)
