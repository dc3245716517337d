// What all routing kernels share. Each lane holds another example, so the code reads as if for one.
#pragma once

#include "call.h"
#include "lanes.h"

constexpr int I = CHILDREN, J = PARENTS, E = DIM;

using Poses = Table<J, E>;    // One vector for each parent.
using Weights = Table<I, J>;  // One number for each child and parent: a logit, or a coupling.

// Turns the logits of one child into its couplings. A leak is one more logit, of zero.
inline void softmax(Table<J>& x) {
  Lanes peak = LEAKY ? Lanes{} : x[0];
  for (int j = 0; j < J; j++) peak = larger(peak, x[j]);
  Lanes total = LEAKY ? exponential(-peak) : Lanes{};
  for (int j = 0; j < J; j++) total += x[j] = exponential(x[j] - peak);
  Lanes share = 1 / total;
  for (int j = 0; j < J; j++) x[j] *= share;
}

// Turns the couplings' gradient into the logits': c[j] · (x[j] − Σ c · x).
inline void softmax_backward(const Table<J>& couplings, Table<J>& x) {
  Lanes mean = dot(couplings, x);
  for (int j = 0; j < J; j++) x[j] = couplings[j] * (x[j] - mean);
}
