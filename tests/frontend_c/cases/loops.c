/* A case whose name begins with `counted` must have no `While` but the fallbacks for wrapping bounds. */
#include "case.h"

#define FOREVER for (;;)
#define FROM_HERE(i, n) for (; i < n; i++)
#define MIN(p, q) ((p) < (q) ? (p) : (q))
static int smaller(int p, int q) { return p < q ? p : q; }

CASE(counted_inclusive) { int i; for (i = 1; i <= n; i += 3) a[i] += i; return i; }
CASE(counted_not_equal) { int i; for (i = 0; i != n; ++i) a[i] = b[i]; return i; }
CASE(counted_down) { int i; for (i = n - 1; i >= m; i -= 2) a[i] = -i; return i; }
CASE(counted_mirrored) { int i = 0; for (; n > i; i = 1 + i) a[i]++; return i; }
CASE(counted_post_decrement) { size_t i = n; while (i-- > 0) a[i] = i; return i; }
CASE(counted_bare_decrement) { int k = 0; while (n--) a[k++] = n; return 100 * k + n; }
CASE(counted_pre_increment) { int i = -1; while (++i < n) a[i] = i; return i; }
CASE(counted_offset) { int i; for (i = 0; i + 3 < n; i += 4) a[i + 3] = i; for (; i < n; i++) b[i] = 0; return i; }
CASE(counted_scaled) { int i; for (i = -4; 3 * i < n - m; i++) a[i + 4] = i; return i; }
CASE(counted_difference) { int i; for (i = 0; n - i > m; i++) a[i] = i; return i; }
CASE(counted_two_bounds) { int i; for (i = 0; i < n && i < m; i++) a[i] = 0; return i; }
CASE(counted_search) { int i; for (i = 0; i < n && a[i] != m; i++) b[i] = 0; return i; }
CASE(counted_helper_bound) { int i; for (i = 0; i < smaller(n, m); i++) a[i] = 0; return i; }
CASE(counted_run_time_step) { int i; for (i = 0; i < n; i += m + 1) a[i] = 0; return i; }
CASE(counted_step_of_either_sign) { int i; for (i = 0; i < n; i += m - 3) { if (i < -9 || ++b[0] > 50) break; a[i + 9]++; } return i; }
CASE(counted_with_break) { int i; for (i = 0; i < n; i++) if (a[i] > 15) break; return i; }
CASE(counted_with_continue) { int i; for (i = 0; i < n; i++) { if (a[i] & 1) continue; b[i] = 0; } return i; }
CASE(counted_while) { int i = 0; while (i < n) { a[i] = 2 * i; i++; b[i] = i; } return i; }
CASE(counted_do) { int i = m; do { a[i] = i; } while (++i < n); return i; }
CASE(counted_do_down) { unsigned i = n + 1; do a[i] = b[i]; while (--i); return i; }
CASE(counted_macro_header) { int i = m; FROM_HERE(i, n) a[i] = 0; return i; }
CASE(counted_second_counter) { int i, j; for (i = 0, j = 50; i < n; i++, j -= 3) a[j] = i; return j; }
CASE(counted_unsigned) { unsigned i; for (i = 1; i <= (unsigned)n; i++) for (unsigned j = 0; j <= i; j++) a[16 * i + j] = j; return i; }
CASE(counted_size_t_triangle) { size_t N = n; for (size_t i = 0; i < N; i++) for (size_t j = i + 1; j < N; j++) a[i * N + j] = b[j * N + i]; return 0; }
CASE(counted_size_t_tiles) { size_t N = n; for (size_t t = 0; t < N; t += 4) for (size_t i = t; i < MIN(t + 4, N); i++) a[i] = t; return 0; }
CASE(counted_start_wraps) { for (size_t i = 0; i < (size_t)n; i++) for (size_t j = i - 1; j < (size_t)m; j++) a[j]++; return 0; }
CASE(counted_bound_wraps) { size_t i; for (i = 0; i < (size_t)n - 1; i++) if (++a[i], i > 30) break; return i; }
CASE(counted_to_minus_one) { size_t i; for (i = n - 1; i != (size_t)-1; i--) a[i] = i; return i; }
CASE(counted_int_against_size_t) { int i; for (i = m - 2; i < (size_t)n; i++) a[i] = 1; return i; }
CASE(counted_char_wraps) { int k = 0; unsigned char i; for (i = 250; i < 250 + n && k < 40; i++) a[k++] = i; return i; }
CASE(counted_short_wraps) { short i; for (i = 32760; i != (short)(32760 + n); i++) a[0] += i; return i; }
CASE(up_to_the_largest) { long i, last = LONG_MAX - n; for (i = 0; i <= last; i++) if (a[i] == 7) break; return i; }
CASE(counted_past_the_end) { int i; for (i = m; i != n; i++) if (a[i] == 7) break; return i; }
CASE(counted_bounds_in_memory) { for (int i = 0; i < n; i++) for (int k = b[i]; k < b[i + 1]; k++) x[i] += y[k]; return 0; }
CASE(counted_pointer) { int *p; for (p = a; p < a + n; p++) *p = p - a; return p - a; }
CASE(counted_pointer_down) { for (double *p = x + n; p != x;) *--p = *y++; return 0; }

CASE(bound_changes) { int i; for (i = 0; i < n; i++) if (a[i] & 1) n--; return 100 * i + n; }
CASE(bound_is_written) { int i; for (i = 0; i < a[3]; i++) a[i] = m; return i; }
CASE(counter_skips) { int i; for (i = 0; i < n; i++) if (a[i] > 9) i++; else b[i] = 0; return i; }
CASE(continue_skips_the_step) { int i = 0; while (i < n) { if (a[i]-- > 9) continue; i++; } return i; }
CASE(counters_meet) { int i, j; for (i = 0, j = n; i < j; i++, j--) a[i] = b[j]; return 100 * i + j; }
CASE(doubling) { int i; for (i = 1; i < n; i *= 2) a[i] = 0; return i; }
CASE(down_until_it_wraps) { size_t i; for (i = n - 1; i < (size_t)n; i--) a[i] = i; return i; }
CASE(float_counter) { int k = 0; for (float t = 0; t < n; t += 0.7f) x[k++] = t; return k; }
CASE(float_bound) { int i; for (i = 0; i < n * 0.5; i++) a[i] = 0; return i; }
CASE(endless) { int i = 0; FOREVER { if (i >= n) return i; a[i++] = 0; } }
CASE(guarded_bound) { int i; for (i = 0; i < n && i < b[n - 1]; i++) x[i] = 0; return i; }
CASE(do_with_continue) { int i = 0; do { if (a[i] & 1) continue; if (a[i] == 18) break; b[i] = 0; } while (a[i++] < 17); return i; }
CASE(do_once) { do { if (n > 5) break; a[0] = 0; if (m > 5) continue; a[1] = 0; } while (0); return 0; }

CASE(switch_default_in_the_middle) {
  for (int i = 0; i < n; i++)
    switch (a[i] % 7) {
      int t;
    case 1: case 2: t = 5; b[i] += t;
    default: b[i] *= 2;
    case 3: { if (b[i] > 20) break; b[i] = -1; break; }
    case 4 ... 5: for (int k = 0; k < 9; k++) { if (k == m) break; b[i]++; } continue;
    case 6: switch (b[i] & 1) { case 0: return i; } a[i] = 99;
    }
  return -1;
}
CASE(gotos_that_cross) {
  if (n > 9) goto first;
  int t[2] = {1, 2};
  if (m > 3) goto second;
  a[0] = t[1];
first:
  t[0] = 7;
  a[1] = t[0];
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < m; j++) if (a[i] == b[j]) goto next;
    x[i] = 0;
  next:;
  }
second:
  return a[1];
}

static int total(const int *v, int count) { int s = 0; while (count--) s += v[count]; return s; }
CASE(condition_with_a_loop) { int i; for (i = 0; total(a, i) < 10 * n; i++) if (a[i] & 1) continue; else b[i] = 0; return i; }
