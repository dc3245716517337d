// What all routing kernels share. A row is one position of one example.
//
// Poses, and sums of votes, are [ROWS][J][E]. Weights, which are logits or couplings, are
// [ROWS][I][J].
#pragma once

#include "block.h"

constexpr int I = CHILDREN, J = PARENTS, E = DIM;

// Each of these changes the J numbers x of one child, which is number `child` of all ROWS · I.
// A thread touches only the numbers that its team gives it.

struct Unchanged {
  template <class Team>
  void operator()(Team, int, float*) const {}
};

// From logits to couplings. A leak is one more logit, of zero.
struct Softmax {
  template <class Team>
  void operator()(Team team, int, float* x) const {
    float peak = LEAKY ? 0 : -3e38f, total = 0;
    team.each([&](int j) { peak = fmaxf(peak, x[j]); });
    peak = team.largest(peak);
    team.each([&](int j) { total += x[j] = expf(x[j] - peak); });
    float share = __frcp_rn(team.sum(total) + (LEAKY ? expf(-peak) : 0));
    team.each([&](int j) { x[j] *= share; });
  }
};

// From the couplings' gradient to the logits': c[j] · (x[j] − Σ c · x).
struct SoftmaxBackward {
  In couplings;

  template <class Team>
  void operator()(Team team, int child, float* x) const {
    float mean = 0;
    team.each([&](int j) { mean += couplings[child * J + j] * x[j]; });
    mean = team.sum(mean);
    team.each([&](int j) { x[j] = couplings[child * J + j] * (x[j] - mean); });
  }
};

// The votes' gradient, which is never stored:
//   d_vote[i,j] = common[j] + Σ_t weights[t][i,j] · (offsets[t][j] + slopes[t][j] · vote[i,j])
// Only the first SLOPES terms have a slope.
struct VoteGradient {
  In common;
  Several<TERMS> weights, offsets;
  Several<SLOPES> slopes;
};
