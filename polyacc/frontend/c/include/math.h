#pragma once
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.1283791670955125739
#define M_SQRT2 1.4142135623730950488
#define M_SQRT1_2 0.707106781186547524401

#define INFINITY __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define HUGE_VALF __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)
#define isinf(x) __builtin_isinf_sign(x)

typedef float float_t;
typedef double double_t;

#define __FOR_FLOATS(declare, name) declare(name, double) declare(name##f, float)
#define __UNARY(name, T) T name(T);
#define __BINARY(name, T) T name(T, T);
#define __TERNARY(name, T) T name(T, T, T);
#define __TO_LONG(name, T) long name(T);
#define __SCALING(name, T) T name(T, int);
#define __SPLITTING(name, T) T name(T, T *);

__FOR_FLOATS(__UNARY, sqrt)
__FOR_FLOATS(__UNARY, cbrt)
__FOR_FLOATS(__UNARY, exp)
__FOR_FLOATS(__UNARY, exp2)
__FOR_FLOATS(__UNARY, expm1)
__FOR_FLOATS(__UNARY, log)
__FOR_FLOATS(__UNARY, log2)
__FOR_FLOATS(__UNARY, log10)
__FOR_FLOATS(__UNARY, log1p)
__FOR_FLOATS(__UNARY, sin)
__FOR_FLOATS(__UNARY, cos)
__FOR_FLOATS(__UNARY, tan)
__FOR_FLOATS(__UNARY, asin)
__FOR_FLOATS(__UNARY, acos)
__FOR_FLOATS(__UNARY, atan)
__FOR_FLOATS(__UNARY, sinh)
__FOR_FLOATS(__UNARY, cosh)
__FOR_FLOATS(__UNARY, tanh)
__FOR_FLOATS(__UNARY, asinh)
__FOR_FLOATS(__UNARY, acosh)
__FOR_FLOATS(__UNARY, atanh)
__FOR_FLOATS(__UNARY, erf)
__FOR_FLOATS(__UNARY, erfc)
__FOR_FLOATS(__UNARY, tgamma)
__FOR_FLOATS(__UNARY, lgamma)
__FOR_FLOATS(__UNARY, floor)
__FOR_FLOATS(__UNARY, ceil)
__FOR_FLOATS(__UNARY, trunc)
__FOR_FLOATS(__UNARY, rint)
__FOR_FLOATS(__UNARY, nearbyint)
__FOR_FLOATS(__UNARY, round)
__FOR_FLOATS(__UNARY, fabs)
__FOR_FLOATS(__BINARY, pow)
__FOR_FLOATS(__BINARY, atan2)
__FOR_FLOATS(__BINARY, hypot)
__FOR_FLOATS(__BINARY, fmod)
__FOR_FLOATS(__BINARY, remainder)
__FOR_FLOATS(__BINARY, copysign)
__FOR_FLOATS(__BINARY, nextafter)
__FOR_FLOATS(__BINARY, fdim)
__FOR_FLOATS(__BINARY, fmin)
__FOR_FLOATS(__BINARY, fmax)
__FOR_FLOATS(__TERNARY, fma)
__FOR_FLOATS(__TO_LONG, lrint)
__FOR_FLOATS(__TO_LONG, llrint)
__FOR_FLOATS(__TO_LONG, lround)
__FOR_FLOATS(__TO_LONG, llround)
__FOR_FLOATS(__SCALING, ldexp)
__FOR_FLOATS(__SCALING, scalbn)
__FOR_FLOATS(__SPLITTING, modf)
