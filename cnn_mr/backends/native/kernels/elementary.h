// exp, log and tanh to about float32's precision. The C library's versions round differently from host to host.
#pragma once

#include "lanes.h"

// ln 2 in two pieces, the first short enough that its product with an exponent is exact.
constexpr float kLn2High = 0.693145751953125f, kLn2Low = 1.42860682e-6f;

// e^x = 2^n (1 + rest), with x clamped to float32's range. Returns rest, by Taylor's series.
INLINE Part exp_in_pieces(Part x, Part& power) {
  x = select(x < -87.0f, splat(-87.0f), select(x > 87.0f, splat(87.0f), x));
  const Part rounder = splat(12582912.0f);  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
  Part shifted = x * 1.44269504f + rounder;
  Part n = shifted - rounder;
  power = (Part)((((IntPart)shifted + 127) & 0xff) << 23);
  Part r = x - n * kLn2High - n * kLn2Low;
  Part series = splat(1.0f / 5040);
  const float coefficients[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f};
  for (float coefficient : coefficients) series = multiply_add(series, r, splat(coefficient));
  return series * r;
}

INLINE Part exponential(Part x) {
  Part power, rest = exp_in_pieces(x, power);
  return multiply_add(power, rest, power);
}

// 2^x for x from -126 to 126, to within 2e-7 of itself, in half the operations.
INLINE Part power_of_two(Part x) {
  const Part rounder = splat(12582912.0f + 127), shifted = x + rounder, r = x - (shifted - rounder);
  Part series = splat(1.326472721e-03f);
  const float coefficients[] = {9.671512812e-03f, 5.550733745e-02f, 2.402224208e-01f, 6.931469776e-01f, 1};  // They minimise the largest error.
  for (float coefficient : coefficients) series = multiply_add(series, r, splat(coefficient));
  return series * Part(Words(shifted) << 23);
}

INLINE Part logistic(Part x) { return 1.0f / (1.0f + power_of_two(at_least(-126, at_most(126, x * -1.44269504f)))); }

// tanh x = m / (m + 2) with m = e^2x - 1, which keeps its precision near zero.
INLINE Part hyperbolic_tangent(Part x) {
  Part power, rest = exp_in_pieces(x + x, power);
  Part m = multiply_add(power, rest, power - 1.0f);
  return m / (m + 2.0f);
}

// For x >= 1e-37. With x = 2^n m and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
INLINE Part logarithm(Part x) {
  IntPart exponent = (((IntPart)x & 0x7fffffff) - (IntPart)splat(0.70710678f)) >> 23;
  Part m = x * (Part)(((127 - exponent) & 0xff) << 23);
  Part n = __builtin_convertvector(exponent, Part);
  Part s = (m - 1.0f) / (m + 1.0f), series = splat(2.0f / 9);
  const float coefficients[] = {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f};
  for (float coefficient : coefficients) series = multiply_add(series, s * s, splat(coefficient));
  return n * kLn2High + (series * s + n * kLn2Low);
}
