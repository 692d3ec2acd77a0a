/* Its text is part of the name of a record beside this file. */
static float squared(float x) { return x * x; }

void energies(int rows, short columns, const float *a, float out[rows]) {
  for (int i = 0; i < rows; i++) {
    out[i] = 0;
    for (int j = 0; j < columns; j++) out[i] += squared(a[i * columns + j]);
  }
}
