void outer(int n, short m, float alpha, const float *x, const float *y, float *a) {
  for (int i = 0; i < n; i++) {
    float scale = alpha * x[i];
    for (int j = 0; j < m; j++)
      a[i * m + j] += scale * y[j];
  }
}
