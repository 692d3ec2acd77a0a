#include "case.h"

#define EACH for (int i = 0; i < n; i++)
#define SWAP(T, p, q) do { T t_ = p; p = q; q = t_; } while (0)
typedef struct { double x, y; } vec;
typedef struct { vec at; int hits[3]; } body;
typedef struct { int rows, cols; double *data; } matrix;
static const struct { int dx; float w[2]; } taps[] = {{-1, {0.5f}}, 0, 1, 2, [3] = {.w[1] = 4, .dx = 2}};
static const unsigned __int128 powers[2] = {1, (unsigned __int128)1 << 100};
static const int SIDE = 2 * 2;
static const matrix EMPTY = {2, 3, 0};

static vec add(vec p, vec q) { p.x += q.x; return (vec){p.x, p.y + q.y}; }
static void exchange(int *p, int *q) { int t = *p; *p = *q; *q = t; }
static void flip(double **p, double **q) { double *t = *p; *p = *q; *q = t; }
static double *at(const matrix *m, int i, int j) { return &m->data[i * m->cols + j]; }
static int *find(int *p, int count, int wanted) { while (count--) if (*p++ == wanted) return p - 1; return NULL; }
static void scale(int count, double *v, int stride, long *calls) { for (int i = 0; i < count; i++) v[i * stride] *= 2; if (calls) ++*calls; }
static double trace(int k, double m[k][k]) { double s = 0; for (int i = 0; i < k; i++) s += m[i][i]; return s; }
static void sweep(int n, const double *in, double *out) { for (int i = 1; i < n; i++) out[i] = in[i - 1] + 0.5 * in[i]; }
static int *advance(void *p) { return (int *)p + 1; }

CASE(counted_swap) { for (int t = 0; t < m; t++) { sweep(n, x, y); SWAP(double *, x, y); } EACH x[i] = -x[i]; return 0; }
CASE(counted_swap_by_helper) { double *now = x, *then = y; for (int t = m; t > 0; t -= 2) { sweep(n, now, then); flip(&now, &then); } if (now != x) memcpy(x, now, n * sizeof *x); return now == y; }
CASE(counted_three_buffers) { double *p = x, *q = x + 20, *r = y; for (int t = 0; t < m; t++) { EACH r[i] = p[i] - 2 * q[i]; double *old = p; p = q; q = r; r = old; } *r = 0; return 0; }
CASE(counted_swap_with_break) { for (int t = 0; t < m; t++) { sweep(n, x, y); SWAP(double *, x, y); if (a[t] > 14) break; } *x = 0; return 0; }
CASE(counted_nested_swaps) { for (int s = 0; s < 3; s++) { for (int t = 0; t < m + s; t++) { sweep(n, x, y); SWAP(double *, x, y); } x[s] = 1; } return 0; }
CASE(swap_until_done) { while (x[5] < 9) { sweep(8, x, y); y[0] += 1; SWAP(double *, x, y); } y[9] = 0; return 0; }
CASE(swap_on_data) { EACH { if (x[i] > 1.5) SWAP(int *, a, b); *a++ = i; } return *b; }
CASE(array_of_buffers) { double *buffer[2] = {x, y}; for (int t = 0; t < m; t++) sweep(n, buffer[t % 2], buffer[1 - t % 2]); return 0; }
CASE(chosen_pointer) { EACH { int *p = x[i] > 1.5 ? a + i : &b[2 * i]; *p += 100; (i & 1 ? x : y)[i] = p[1]; } return 0; }
CASE(previous_row) { int *before = NULL; EACH { int *row = a + 4 * i; if (before) row[0] += before[1]; before = row; } return before ? before - a : -1; }
CASE(returned_pointer) { int *p = find(a, n, m); if (!p) return -1; *p = 77; return p - a + 10 * *advance(b) + 1[b]; }
CASE(addresses_of_scalars) { int p = n, q = m, *larger = p > q ? &p : &q; *larger += 100; exchange(&p, &q); exchange(&a[0], &q); return 1000 * p + q; }
CASE(rows_of_a_cast) { double (*g)[m + 1] = (double (*)[m + 1])x; EACH g[i][m] = g[i + 1][0]; y[0] = trace(n + 1, (void *)x); return (g + 3) - g; }
CASE(walk_over_rows) { double g[4][5]; double *p = &g[0][0]; for (int i = 0; i < 20; i++) *p++ = x[i]; long calls = 0; scale(4, &g[0][2], 5, &calls); scale(20, g[0], 1, NULL); y[0] = g[3][2] + g[1][1]; return calls; }
CASE(rows_stay_rows) { double g[3][3] = {{1}, {2, 3}, 4, 5}; for (int i = 0; i < 3; i++) scale(3, g[i], 1, 0); y[0] = trace(3, g) + g[2][1]; y[1] = trace(2, (double (*)[2])g); return 0; }
CASE(local_arrays) { EACH { int count[4] = {0}; double v[m + 1]; for (int j = 0; j <= m; j++) count[a[i + j] & 3]++, v[j] = x[j]; b[i] = count[1]; y[i] = v[m / 2]; } return 0; }
CASE(typedef_keeps_its_extent) { typedef int row[n + 1]; n += 5; row r[2]; r[1][0] = m; return sizeof r + r[1][0]; }
CASE(tables) { const int order[] = {2, [3] = 1}; EACH y[i] = taps[i % SIDE].dx * taps[order[i & 3]].w[i & 1] + taps[i & 3].w[1]; return (powers[n & 1] >> 90) + EMPTY.cols; }
CASE(structs) { body all[3] = {[1] = {{x[0], x[1]}, {1, 2}}}; body *p = all + 1; all[2] = *p; p->at = add(p->at, (vec){.y = 2}); p[1].hits[n % 3] += 5; vec v = m & 1 ? all[1].at : all[2].at; v = (vec){v.y, v.x}; y[0] = v.x; y[1] = add(v, add(v, v)).y; return all[2].hits[1] + all[0].hits[2]; }
CASE(struct_with_a_pointer) { matrix p = {n, m, x}, q = p; q.data = y; EACH for (int j = 0; j < p.cols; j++) *at(&q, i, j) = *at(&p, i, j) + j; return 0; }
CASE(heap) {
  double *t = NULL, (*g)[3] = calloc(n + 1, sizeof *g);
  t = (double *)malloc(sizeof(double) * (n + 1));
  if (!t || g == NULL) exit(1);
  assert(n >= 0 && "a size");
  EACH { int *k = malloc(2 * sizeof *k); k[1] = a[i]; t[i] = k[1]; g[i][1] = x[i]; free(k); }
  EACH y[i] = t[n - 1 - i] + g[i][1] + g[i + 1][0];
  free(t); free(g);
  return 0;
}
CASE(bytes) { int g[3][4]; vec v; memset(g, 0xff, sizeof g); memset(&v, 0, sizeof v); memcpy(g[1], a, 6 * sizeof(int)); memcpy(b, &g, sizeof g); memmove(x + m, x + 2, n * sizeof *x); memset(y, 0, 8 * m); a[0] = v.y; return g[2][1]; }
CASE(heap_of_variable_length_rows) {
  double (*p)[m + 1] = malloc((n + 1) * sizeof *p), (*q)[n + 1] = malloc(sizeof(double[m + 1][n + 1]));
  EACH { p[i][m] = x[i]; q[m][i] = -p[i][m]; }
  EACH y[i] = q[m][i];
  free(p), free(q);
  return sizeof(vec[n + 1][3]) + 1000 * sizeof p[0];
}
