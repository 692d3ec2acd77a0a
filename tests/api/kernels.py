"""Small functions that several test modules compile."""


def scale(factor, x, out):
    for i in range(len(out)):
        out[i] = factor * x[i]


def add_rows(a, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += a[i, j] + 100 * i + j


def shift(source, target):
    for i in range(1, len(target)):
        target[i] = source[i - 1] + source[i]


def recurrence(a):
    for i in range(1, len(a)):
        a[i] = (a[i - 1] * a[i - 1] + a[i]) % 1009


def gather(values, indices, out):
    for i in range(len(out)):
        out[i] = values[indices[i]]


def largest(x, out):
    best = x[0]
    for i in range(len(x)):
        out[i] += 1
        best = best if best > x[i] else x[i]
    return best
