#include "case.h"

#define EACH for (int i = 0; i < n; i++)
#define LARGER(p, q) ({ __typeof__(p) p_ = (p), q_ = (q); p_ > q_ ? p_ : q_; })
enum colour { RED = -2, GREEN, BLUE = 1 << 4 };
static unsigned next(unsigned *state) { return *state = *state * 1664525u + 1013904223u; }
static int pair(int p, int q) { return 100 * p + q; }
static _Float16 halved(_Float16 h) { return h / 3; }
static __int128 cubed(long v) { return (__int128)v * v * v; }

CASE(division) { EACH { b[i] = (a[i] - 10) / (m - 20); a[i] = (a[i] - 10) % (m + 1); } return -7 / 2; }
CASE(compound_assignment_converts) { EACH { a[i] *= x[i]; b[i] -= 2.5; unsigned char c = a[i]; c -= 30; c >>= 1; y[i] = c; } return 0; }
CASE(booleans) { bool seen = false; EACH { bool odd = a[i] & 2, real = x[i] - 1; seen |= odd; seen += odd; b[i] = odd + real + !a[i] - seen + (odd ^ real) + ((a[i] > 3) & (a[i] < 9)); } return seen; }
CASE(unsigned_arithmetic) { EACH { unsigned u = a[i] - 10; b[i] = u / 3 + (u > -5) + (-u >> 28); x[i] = u; y[i] = (uint64_t)(a[i] - 10); } return UINT32_MAX + 2; }
CASE(shifts_and_rotation) { EACH { uint32_t v = a[i] * 2654435761u; b[i] = (v << m) | (v >> (32 - m)); a[i] = -a[i] >> 1; } return (1L << (40 + m)) + __builtin_popcountl(~0UL << n); }
CASE(characters_and_enums) { enum colour c = n > 3 ? GREEN : BLUE; signed char s = '\xf0'; return c * 'a' + s + sizeof(enum colour) + CHAR_MIN; }
CASE(conditional_converts) { EACH x[i] = a[i] > 9 ? a[i] : b[i] > 9 ? -1u : 0.5f; return m ? -1 : 1u; }
CASE(short_circuit) { int k = 0; EACH { b[i] = (a[i] > 9 && k++) || (k += 2) > 9; a[i] > 5 ? k++ : k--; a[i] = m && 50 / m; } return k; }
CASE(chained_assignment) { char c; a[0] = c = x[0] = 100.7 + n; b[b[0]] = b[1] = 3; return (a[a[1]] = 5) + c; }
CASE(argument_order) { unsigned s = n; return pair(next(&s) >> 28, next(&s) >> 28); }
CASE(statement_expression) { EACH a[i] = LARGER(a[i]++, LARGER(b[i], m)) + 0 * i; return 0; }
CASE(minimum_with_nan) { x[1] = NAN; y[2] = NAN; x[3] = -0.0; y[3] = 0.0; EACH { double p = x[i], q = y[i]; x[i] = p < q ? p : q; y[i] = p > q ? q : p; x[i + 20] = p <= q ? p : q; y[i + 20] = fmax(p, q + 1); } return 0; }
CASE(float_constants) { EACH { x[i] = (float)x[i] * 0.1f + 16777217; y[i] = (float)0.1 + 1e-310 * i + FLT_EPSILON / 3; } x[20] = -0.0; x[21] = -HUGE_VAL; return (long)-2.9; }
CASE(rounding) { EACH { double v = (a[i] - 10) / 2.0; b[i] = lround(v) + 100 * lrint(v); x[i] = floor(v) + ceilf(v) / 8 + fmod(v, 2) + fabs(v) + abs(a[i] - 9); y[i] = modf(v, &y[i + 20]) + ldexp(y[i], a[i] * 120 - 1100); } return 0; }
CASE(classification) { x[0] = INFINITY; x[1] = -INFINITY; x[2] = NAN; EACH a[i] = !!isnan(x[i]) + 2 * isinf(x[i]) + 8 * !!isfinite((float)x[i]) + 16 * (i != 2 && signbit(x[i])); return 0; }
CASE(half_has_excess_precision) { EACH { _Float16 p = x[i], q = y[i], r = p * q + p; x[i] = p * q - r; y[i] = (_Float16)(p * q) - halved(p * q); r += q * 2049; x[i + 20] = r; y[i + 20] = i & 1 ? p * q : -q; } return 0; }
CASE(wide_integers) { __int128 s = 0; EACH { __int128 v = cubed(-1000000007L * a[i]); s += v / (b[i] + 1) + v % 1000003; x[i] = v; a[i] = (unsigned __int128)(y[i] * 1e30) >> 90; } return s >> 40; }
CASE(sizes) { double v[n + 1][3]; struct { char c; double d; } s[2]; return sizeof v + 1000 * sizeof v[0] + 100000 * sizeof s + sizeof a; }
CASE(floats_wrap_into_narrow_types) { EACH { a[i] = (unsigned char)(x[i] * -200); b[i] = (unsigned)(-9 * y[i]); } return 0; }
