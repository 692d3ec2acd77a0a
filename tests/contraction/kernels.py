"""Contractions as plain loops."""

import numpy as np


def product(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def gemm(alpha, A, B, beta, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            C[i, j] *= beta
        for k in range(A.shape[1]):
            for j in range(C.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]


def widened_floats(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = np.float32(0)
            for k in range(A.shape[1]):
                total += np.float32(A[i, k]) * np.float32(B[k, j])
            C[i, j] = total


def widened_bytes(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += np.int32(A[i, k]) * np.int32(B[k, j])


def python_integers(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            total = 0
            for k in range(A.shape[1]):
                total += int(A[i, k]) * int(B[k, j])
            C[i, j] = total


def batched(A, B, C):
    for b in range(C.shape[0]):
        for i in range(C.shape[1]):
            for j in range(C.shape[2]):
                for k in range(A.shape[2]):
                    C[b, i, j] += A[b, i, k] * B[b, k, j]


def dense_layer(X, W, bias, scale, Y):
    for b in range(Y.shape[0]):
        for t in range(Y.shape[1]):
            for j in range(Y.shape[2]):
                total = bias[j]
                for k in range(X.shape[2]):
                    total += X[b, t, k] * W[j, k] * scale[j]
                Y[b, t, j] = max(total, 0.0)


def through_a_scratch_row(A, B, row):
    for a in range(A.shape[0]):
        for b in range(A.shape[1]):
            for j in range(A.shape[2]):
                row[j] = 0.0
                for k in range(A.shape[2]):
                    row[j] += A[a, b, k] * B[k, j]
            for j in range(A.shape[2]):
                A[a, b, j] = row[j]


def two_of_each(A, B, C):
    for i in range(C.shape[0]):
        for a in range(C.shape[1]):
            for j in range(C.shape[2]):
                for b in range(C.shape[3]):
                    for k in range(A.shape[2]):
                        for c in range(A.shape[3]):
                            C[i, a, j, b] -= A[i, a, k, c] * B[k, c, j, b]


def covariance(X, mean, C):
    for i in range(X.shape[1]):
        for j in range(i, X.shape[1]):
            total = 0.0
            for k in range(X.shape[0]):
                total += (X[k, i] - mean[i]) * (X[k, j] - mean[j]) / X.shape[0]
            C[i, j] = total
            C[j, i] = total


def syr2k(alpha, A, B, beta, C):
    for i in range(C.shape[0]):
        for j in range(i + 1):
            C[i, j] *= beta
            for k in range(A.shape[1]):
                C[i, j] += A[j, k] * alpha * B[i, k] + B[j, k] * alpha * A[i, k]


def lower(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(i + 1):
                C[i, j] += A[i, k] * B[k, j]


def upper(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(i + 1, A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def both_lower(A, B, C):
    for i in range(C.shape[0]):
        for j in range(i + 1):
            for k in range(j, i + 1):
                C[i, j] += A[i, k] * B[k, j]


def symmetric(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                if k <= i:
                    C[i, j] += A[i, k] * B[k, j]
                else:
                    C[i, j] += A[k, i] * B[k, j]


def convolution(x, w, pad, out):
    for n in range(out.shape[0]):
        for f in range(out.shape[1]):
            for oy in range(out.shape[2]):
                for ox in range(out.shape[3]):
                    for c in range(w.shape[1]):
                        for ky in range(w.shape[2]):
                            for kx in range(w.shape[3]):
                                iy, ix = oy + ky - pad, 2 * ox + kx - pad
                                if 0 <= iy < x.shape[2] and 0 <= ix < x.shape[3]:
                                    out[n, f, oy, ox] += x[n, c, iy, ix] * w[f, c, ky, kx]


def min_plus(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] = min(C[i, j], A[i, k] + B[k, j])


def lower_max_plus(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(i):
                C[i, j] = max(C[i, j], A[i, k] + B[k, j])


def squared_distances(A, B, C):
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                gap = A[i, k] - B[k, j]
                C[i, j] += gap * gap


def trailing_updates(A):
    for block in range(A.shape[0] // 12):
        for i in range(12 * block + 12, A.shape[0]):
            for j in range(12 * block + 12, A.shape[0]):
                for k in range(12 * block, 12 * block + 12):
                    A[i, j] -= A[i, k] * A[k, j]
