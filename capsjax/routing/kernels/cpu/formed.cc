// Routing on votes that are formed one at a time, and used while they are in the nearest cache.
//
// Each child has its own transform for each parent. A pose is a matrix of POSE_ROWS rows, one for a
// vector, and its vote is pose · transform. With STORED, a child's "pose" holds its finished votes.
// A row is one position of LANES examples. Its children are cut into PARTS, whose sums the caller
// adds, so that a layer with few rows still has work for many threads.
#include "layer.h"

constexpr int R = POSE_ROWS, D = CHILD_DIM / R, F = E / R;
constexpr int FEW = 8;  // Children that are taken together.
// One child's votes, the poses and the sums must fit the nearest cache, or each vote is made twice.
constexpr long MOST_BYTES_OF_VOTES = 1 << 14;

using Child = Table<STORED ? J * E : R * D>;
using Children = Table<I, STORED ? J * E : R * D>;
using Transforms = float[J][F][D];

struct Voters {
  Array<const Children> poses;
  Array<const Transforms> transforms;

  explicit Voters(Buffers& buffers) : poses(buffers), transforms(buffers) {}

  void vote(long row, int i, int j, Table<E>& vote) const {
    const Child& pose = poses[row][i];
    if constexpr (STORED) {
      UNROLLED for (int e = 0; e < E; e++) vote[e] = pose[j * E + e];
    } else {
      in_registers<R, F>([&](auto sums) {
        for (int d = 0; d < D; d++) {
          sums.add([&](int r, int f) { return pose[r * D + d] * transforms[i][j][f][d]; });
        }
        sums.finish([&](int r, int f, Lanes sum) { vote[r * F + f] = sum; });
      });
    }
  }

  // Calls use(i, j, vote) for these children. A few in a row share one parent's data in the cache.
  template <class Use>
  void each(long row, int first, int end, Use use) const {
    for (int start = first; start < end; start += FEW) {
      for (int j = 0; j < J; j++) {
        for (int i = start; i < smaller(start + FEW, end); i++) {
          Table<E> formed;
          vote(row, i, j, formed);
          use(i, j, formed);
        }
      }
    }
  }
};

// Calls task(row, its part's number among all parts, first child, end of the children, scratch).
template <class Scratch = NoScratch, class Task>
void for_parts(Threads threads, long rows, Task task) {
  constexpr long SIZE = divide_up(I, PARTS);
  threads.run<Scratch>(rows * PARTS, [=](long n, Scratch& scratch) {
    long row = n % rows, part = n / rows;  // Neighbouring tasks share their transforms.
    task(row, row * PARTS + part, part * SIZE, smaller((part + 1) * SIZE, I), scratch);
  });
}

inline void add_multiple(Lanes factor, const Table<E>& x, Table<E>& sum) {
  UNROLLED for (int e = 0; e < E; e++) sum[e] += factor * x[e];
}

// sums[j] = Σ_i vote[i,j]
static void total(Threads threads, Voters voters, Array<Poses> sums) {
  for_parts(threads, voters.poses.size, [=](long row, long part, int first, int end, NoScratch&) {
    clear(sums[part]);
    voters.each(row, first, end,
                [&](int, int j, Table<E>& vote) { add_multiple(all(1), vote, sums[part][j]); });
  });
}

// weights[i] = change(⟨vote[i,j], poses[j]⟩), and then sums[j] = Σ_i weights[i,j] · vote[i,j]
template <class Change>
void sweep(Threads threads, Voters voters, Array<const Poses> poses, Array<Weights> weights,
           Array<Poses> sums, Change change) {
  auto keeping_votes = [=](long row, long part, int first, int end, Poses& votes) {
    clear(sums[part]);
    for (int i = first; i < end; i++) {
      Table<J>& weight = weights[row][i];
      for (int j = 0; j < J; j++) {
        voters.vote(row, i, j, votes[j]);
        weight[j] = dot(votes[j], poses[row][j]);
      }
      change(row, i, weight);
      for (int j = 0; j < J; j++) add_multiple(weight[j], votes[j], sums[part][j]);
    }
  };
  auto voting_twice = [=](long row, long part, int first, int end, NoScratch&) {
    clear(sums[part]);
    for (int start = first; start < end; start += FEW) {
      int stop = smaller(start + FEW, end);
      voters.each(row, start, stop, [&](int i, int j, Table<E>& vote) {
        weights[row][i][j] = dot(vote, poses[row][j]);
      });
      for (int i = start; i < stop; i++) change(row, i, weights[row][i]);
      voters.each(row, start, stop, [&](int i, int j, Table<E>& vote) {
        add_multiple(weights[row][i][j], vote, sums[part][j]);
      });
    }
  };
  if constexpr (sizeof(Poses) > MOST_BYTES_OF_VOTES) {
    for_parts(threads, poses.size, voting_twice);
  } else {
    for_parts<Poses>(threads, poses.size, keeping_votes);
  }
}

#include "passes.h"

// The two halves of a sweep, for a softmax that must see other rows in between.
static void agreement(Threads threads, Voters voters, Array<const Poses> poses,
                      Array<Weights> logits) {
  for_parts(threads, poses.size, [=](long row, long, int first, int end, NoScratch&) {
    voters.each(row, first, end, [&](int i, int j, Table<E>& vote) {
      logits[row][i][j] = dot(vote, poses[row][j]);
    });
  });
}

static void combine(Threads threads, Voters voters, Array<const Weights> weights,
                    Array<Poses> sums) {
  for_parts(threads, weights.size, [=](long row, long part, int first, int end, NoScratch&) {
    clear(sums[part]);
    voters.each(row, first, end, [&](int i, int j, Table<E>& vote) {
      add_multiple(weights[row][i][j], vote, sums[part][j]);
    });
  });
}

// logits[i,j] = constant[j] + Σ_e y · (linear[j] + square[j] · y), where y = vote[i,j] − centre[j]
static void quadratic(Threads threads, Voters voters, Array<const Poses> centre,
                      Array<const Table<J>> constant, Array<const Poses> linear,
                      Array<const Poses> square, Array<Weights> logits) {
  for_parts(threads, centre.size, [=](long row, long, int first, int end, NoScratch&) {
    voters.each(row, first, end, [&](int i, int j, Table<E>& vote) {
      Lanes sums[2] = {constant[row][j]};
      UNROLLED for (int e = 0; e < E; e++) {
        Lanes y = vote[e] - centre[row][j][e];
        sums[e % 2] += y * (linear[row][j][e] + square[row][j][e] * y);
      }
      logits[row][i][j] = sums[0] + sums[1];
    });
  });
}

// The transpose of `quadratic`: the sums over the children of weights[i,j] times 1, y and y².
static void moments(Threads threads, Voters voters, Array<const Poses> centre,
                    Array<const Weights> weights, Array<Table<J>> mass, Array<Poses> first_moment,
                    Array<Poses> second_moment) {
  for_parts(threads, centre.size, [=](long row, long part, int first, int end, NoScratch&) {
    clear(mass[part]), clear(first_moment[part]), clear(second_moment[part]);
    voters.each(row, first, end, [&](int i, int j, Table<E>& vote) {
      Lanes weight = weights[row][i][j];
      mass[part][j] += weight;
      UNROLLED for (int e = 0; e < E; e++) {
        Lanes y = vote[e] - centre[row][j][e], weighted = weight * y;
        first_moment[part][j][e] += weighted;
        second_moment[part][j][e] += weighted * y;
      }
    });
  });
}

// The votes' gradient, which is never stored:
//   d_vote[i,j] = common[j] + Σ_t weights[t][i,j] · (offsets[t][j] + slopes[t][j] · vote[i,j])
// Only the first SLOPES terms have a slope.
struct VoteGradient {
  Array<const Poses> common;
  Arrays<const Weights, TERMS> weights;
  Arrays<const Poses, TERMS> offsets;
  Arrays<const Poses, SLOPES> slopes;

  explicit VoteGradient(Buffers& b) : common(b), weights(b), offsets(b), slopes(b) {}

  void form(const Voters& voters, long row, int i, int j, Table<E>& d_vote) const {
    Table<E> vote;
    if (SLOPES) voters.vote(row, i, j, vote);
    Lanes weight[TERMS + 1];
    UNROLLED for (int t = 0; t < TERMS; t++) weight[t] = weights[t][row][i][j];
    UNROLLED for (int e = 0; e < E; e++) {
      Lanes sum = common[row][j][e];
      UNROLLED for (int t = 0; t < TERMS; t++) {
        Lanes offset = offsets[t][row][j][e];
        sum += weight[t] * (t < SLOPES ? offset + slopes[t][row][j][e] * vote[e] : offset);
      }
      d_vote[e] = sum;
    }
  }
};

static void stored_backward(Threads threads, Voters voters, VoteGradient gradient,
                            Array<Table<I, J, E>> d_votes) {
  for_parts(threads, d_votes.size, [=](long row, long, int first, int end, NoScratch&) {
    for (int i = first; i < end; i++) {
      for (int j = 0; j < J; j++) gradient.form(voters, row, i, j, d_votes[row][i][j]);
    }
  });
}

// Spends the votes' gradient on the poses and the transforms. A task owns a few children, in all
// rows. It takes a run of rows at a time, since summing over lanes costs less once for a whole run.
constexpr int RUN = 4;

static void backward(Threads threads, Voters voters, VoteGradient gradient, Array<Children> d_poses,
                     Array<Transforms> d_transforms) {
  auto spend = [=](long start, int count, int i, int j, Table<RUN, E>& d_votes) {
    for (int n = 0; n < count; n++) gradient.form(voters, start + n, i, j, d_votes[n]);
    for (int n = count; n < RUN; n++) clear(d_votes[n]);

    in_registers<RUN * R, D>([&](auto sums) {
      for (int f = 0; f < F; f++) {
        sums.add([&](int m, int d) {
          return d_votes[m / R][m % R * F + f] * voters.transforms[i][j][f][d];
        });
      }
      sums.finish([&](int m, int d, Lanes sum) {
        if (m / R < count) d_poses[start + m / R][i][m % R * D + d] += sum;
      });
    });

    Table<F * D> products;
    in_registers<F, D>([&](auto sums) {
      for (int n = 0; n < count; n++) {
        const Child& pose = voters.poses[start + n][i];
        for (int r = 0; r < R; r++) {
          sums.add([&](int f, int d) { return d_votes[n][r * F + f] * pose[r * D + d]; });
        }
      }
      sums.finish([&](int f, int d, Lanes sum) { products[f * D + d] = sum; });
    });
    add_lane_sums(products, d_transforms[i][j][0]);
  };

  threads.run<Table<RUN, E>>(divide_up(I, FEW), [=](long task, Table<RUN, E>& d_votes) {
    int first = task * FEW, end = smaller(first + FEW, I);
    for (int i = first; i < end; i++) clear(d_transforms[i]);
    for (long start = 0; start < d_poses.size; start += RUN) {
      int count = smaller(RUN, d_poses.size - start);
      for (int n = 0; n < count; n++) {
        for (int i = first; i < end; i++) clear(d_poses[start + n][i]);
      }
      for (int j = 0; j < J; j++) {
        for (int i = first; i < end; i++) spend(start, count, i, j, d_votes);
      }
    }
  });
}
