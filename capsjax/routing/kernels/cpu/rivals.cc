// The softmax in which parents at several positions compete for a child.
//
// A row of `groups` lists the voters that are one child, each as position · CHILDREN + child. It is
// filled up with −1. An example that is cut into `strips` lies in as many neighbouring lanes.
#include "layer.h"

// Calls task(each) for every group, where each(visit) calls visit(voter, parent) for all rivals.
template <class Task>
void for_groups(Threads threads, Array<const int> groups, const int64_t* sides, Task task) {
  constexpr long RUN = 8;  // The groups of one task.
  long blocks = sides[0], voters = sides[1] * I;
  long count = groups.sides[0], members = groups.sides[1], runs = divide_up(count, RUN);
  threads.run(blocks * runs, [=](long n, NoScratch&) {
    long first = n % runs * RUN, block_start = n / runs * voters;
    for (long group = first; group < smaller(first + RUN, count); group++) {
      const int* member = &groups[group * members];
      task([&](auto visit) {
        for (long m = 0; m < members && member[m] >= 0; m++) {
          for (int j = 0; j < J; j++) visit(block_start + member[m], j);
        }
      });
    }
  });
}

static void compete(Threads threads, Array<const int> groups, Array<const int> strips,
                    Array<const Table<J>> logits, Array<Table<J>> couplings) {
  for_groups(threads, groups, logits.sides, [=](auto each) {
    Lanes peak = all(LEAKY ? 0 : -__FLT_MAX__), total = {};
    each([&](long i, int j) { peak = larger(peak, logits[i][j]); });
    peak = across_lanes(peak, larger, strips[0]);
    each([&](long i, int j) { total += couplings[i][j] = exponential(logits[i][j] - peak); });
    Lanes share =
        1 / (across_lanes(total, added, strips[0]) + (LEAKY ? exponential(-peak) : Lanes{}));
    each([&](long i, int j) { couplings[i][j] *= share; });
  });
}

static void compete_backward(Threads threads, Array<const int> groups, Array<const int> strips,
                             Array<const Table<J>> couplings, Array<const Table<J>> d_couplings,
                             Array<Table<J>> d_logits) {
  for_groups(threads, groups, couplings.sides, [=](auto each) {
    Lanes mean = {};
    each([&](long i, int j) { mean += couplings[i][j] * d_couplings[i][j]; });
    mean = across_lanes(mean, added, strips[0]);
    each([&](long i, int j) { d_logits[i][j] = couplings[i][j] * (d_couplings[i][j] - mean); });
  });
}

// The backward pass of weights[i,j] = couplings[i,j] · activations[i].
static void weigh_backward(Threads threads, Array<const Weights> couplings,
                           Array<const Table<I>> activations, Array<const Weights> d_weights,
                           Array<Weights> d_couplings, Array<Table<I>> d_activations) {
  threads.run(couplings.size, [=](long row, NoScratch&) {
    for (int i = 0; i < I; i++) {
      d_activations[row][i] = dot(couplings[row][i], d_weights[row][i]);
      for (int j = 0; j < J; j++)
        d_couplings[row][i][j] = d_weights[row][i][j] * activations[row][i];
    }
  });
}
