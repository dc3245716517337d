// Routing on votes that are formed in registers, and used there.
//
// Each child has its own transform for each parent. A pose is a matrix of R rows, one for a vector,
// and its vote is pose · transform. The poses u are [ROWS][I][R][D], and the transforms w are
// [I][D][J][F]. With STORED, u holds finished votes, [ROWS][I][J][E].
//
// A block takes BLOCK_ROWS rows and BLOCK_PARENTS parents through one of the PARTS of the children,
// and leaves that part's sums for the caller to add. A thread has one slice of one parent's
// entries, in a few of the rows, so that each weight that it reads serves several products.
#include "layer.h"

constexpr int R = POSE_ROWS, D = CHILD_DIM / R, F = E / R;
constexpr int SLICES_OF_A_ROW = divide_up(F, SLICE), SLICES = R * SLICES_OF_A_ROW;
constexpr int PART = divide_up(I, PARTS), PARENT_PARTS = divide_up(J, BLOCK_PARENTS);

using Patch = float[THREAD_ROWS][SLICE];

// A thread's place. One that lies past an edge repeats the work at that edge, and writes nothing.
struct Place {
  int first_row = blockIdx.x / (PARTS * PARENT_PARTS) * BLOCK_ROWS, part = blockIdx.x % PARTS;
  int first_child = part * PART, end_child = smaller(first_child + PART, I);
  int first_parent = blockIdx.x / PARTS % PARENT_PARTS * BLOCK_PARENTS;
  int group = threadIdx.x / (BLOCK_PARENTS * SLICES), slice = threadIdx.x % SLICES;
  int parent = threadIdx.x / SLICES % BLOCK_PARENTS, j = smaller(first_parent + parent, J - 1);
  int pose_row = slice / SLICES_OF_A_ROW, first_entry = slice % SLICES_OF_A_ROW * SLICE;

  bool is_in_the_block() const { return group * THREAD_ROWS < BLOCK_ROWS; }
  int in_block(int r) const { return smaller(group * THREAD_ROWS, BLOCK_ROWS - THREAD_ROWS) + r; }
  int row(int r) const { return smaller(first_row + in_block(r), ROWS - 1); }
  bool owns(int r) const {
    return is_in_the_block() && first_row + in_block(r) < ROWS && first_parent + parent < J;
  }

  // Of F numbers in a row.
  void read_slice(In from, float (&to)[SLICE]) const {
    if constexpr (F % SLICE == 0) {
      read(from + first_entry, to);
    } else {
      EACH(e, SLICE) to[e] = first_entry + e < F ? from[first_entry + e] : 0;
    }
  }

  void read_patch(In poses, Patch& patch) const {
    EACH(r, THREAD_ROWS) read_slice(poses + (row(r) * J + j) * E + pose_row * F, patch[r]);
  }

  // Among the numbers [ROWS][PARTS][J].
  int parent_in_part(int r) const { return (row(r) * PARTS + part) * J + j; }

  void write_sums(const Patch& patch, Out sums) const {
    EACH(r, THREAD_ROWS) EACH(e, SLICE) {
      int place = parent_in_part(r) * E + pose_row * F + first_entry + e;
      if (owns(r) && first_entry + e < F) sums[place] = patch[r][e];
    }
  }

  // Calls use(i, votes) for each child of the block's part.
  template <class Use>
  void for_votes(In u, In w, Use use) const {
#pragma unroll 1
    for (int i = first_child; i < end_child; i++) {
      Patch votes = {};
      if constexpr (STORED) {
        EACH(r, THREAD_ROWS) read_slice(u + ((row(r) * I + i) * J + j) * E, votes[r]);
      } else {
        form(u, w, i, votes);
      }
      use(i, votes);
    }
  }

  void form(In u, In w, int i, Patch& votes) const {
    constexpr int RUN = D % 4 ? 1 : 4;
#pragma unroll 2
    for (int start = 0; start < D; start += RUN) {
      float pose[THREAD_ROWS][RUN];
      EACH(r, THREAD_ROWS) read(u + ((row(r) * I + i) * R + pose_row) * D + start, pose[r]);
      EACH(d, RUN) {
        float transform[SLICE];
        read_slice(w + ((i * D + start + d) * J + j) * F, transform);
        EACH(r, THREAD_ROWS) EACH(e, SLICE) votes[r][e] += pose[r][d] * transform[e];
      }
    }
  }
};

// The weights of one child in the block's rows, in shared memory.
struct Exchange {
  Tile<BLOCK_ROWS, BLOCK_PARENTS, SLICES> by_slice;
  float weights[BLOCK_ROWS][BLOCK_PARENTS | 1];

  // weights = change(Σ_e term(r, e)), over all entries of a parent. They are written to `out` too.
  template <class Term, class Change>
  void weigh(const Place& at, int i, Term term, Change change, Out out) {
    EACH(r, THREAD_ROWS) {
      float sum = 0;
      EACH(e, SLICE) sum += term(r, e);
      if (at.is_in_the_block()) by_slice[at.in_block(r)][at.parent][at.slice] = sum;
    }
    __syncthreads();
    in_teams<BLOCK_ROWS, BLOCK_PARENTS>(smaller(BLOCK_ROWS, ROWS - at.first_row),
                                        [&](auto team, int r) {
                                          int child = (at.first_row + r) * I + i;
                                          team.each([&](int j) {
                                            float sum = 0;
                                            for (int slice = 0; slice < SLICES; slice++)
                                              sum += by_slice[r][j][slice];
                                            weights[r][j] = sum;
                                          });
                                          change(team, child, weights[r]);
                                          team.each([&](int j) {
                                            if (at.first_parent + j < J)
                                              out[child * J + at.first_parent + j] = weights[r][j];
                                          });
                                        });
    __syncthreads();
  }
};

__shared__ Exchange exchange;

// sums[j] = Σ_i weight(i, r) · vote[i,j], after prepare(i, votes).
template <class Prepare, class Weight>
void add_votes(const Place& at, In u, In w, Prepare prepare, Weight weight, Out sums) {
  Patch total = {};
  at.for_votes(u, w, [&](int i, const Patch& votes) {
    prepare(i, votes);
    EACH(r, THREAD_ROWS) {
      float factor = weight(i, r);
      EACH(e, SLICE) total[r][e] += factor * votes[r][e];
    }
  });
  at.write_sums(total, sums);
}

inline void total(In u, In w, Out sums) {
  add_votes(Place{}, u, w, [](int, const Patch&) {}, [](int, int) { return 1.0f; }, sums);
}

inline void combine(In u, In w, In weights, Out sums) {
  Place at;
  auto weight = [&](int i, int r) { return weights[(at.row(r) * I + i) * J + at.j]; };
  add_votes(at, u, w, [](int, const Patch&) {}, weight, sums);
}

// weights[i] = change(⟨vote[i,j], poses[j]⟩), and then sums[j] = Σ_i weights[i,j] · vote[i,j]
// A softmax needs all the parents in one block.
template <class Change>
void sweep(In u, In w, In poses, Change change, Out weights, Out sums) {
  Place at;
  Patch pose;
  at.read_patch(poses, pose);
  auto weigh = [&](int i, const Patch& votes) {
    exchange.weigh(at, i, [&](int r, int e) { return votes[r][e] * pose[r][e]; }, change, weights);
  };
  auto weight = [&](int, int r) { return exchange.weights[at.in_block(r)][at.parent]; };
  add_votes(at, u, w, weigh, weight, sums);
}

#include "passes.h"

inline void agreement(In u, In w, In poses, Out logits) {
  Place at;
  Patch pose;
  at.read_patch(poses, pose);
  at.for_votes(u, w, [&](int i, const Patch& votes) {
    auto term = [&](int r, int e) { return votes[r][e] * pose[r][e]; };
    exchange.weigh(at, i, term, Unchanged{}, logits);
  });
}

// logits[i,j] = constant[j] + Σ_e y · (linear[j] + square[j] · y), where y = vote[i,j] − centre[j]
inline void quadratic(In u, In w, In centres, In constants, In linears, In squares, Out logits) {
  Place at;
  Patch centre, linear, square;
  at.read_patch(centres, centre), at.read_patch(linears, linear), at.read_patch(squares, square);
  auto add_constants = [=](auto team, int child, float* x) {
    team.each(
        [&](int j) { x[j] += constants[child / I * J + smaller(at.first_parent + j, J - 1)]; });
  };
  at.for_votes(u, w, [&](int i, const Patch& votes) {
    auto term = [&](int r, int e) {
      float y = votes[r][e] - centre[r][e];
      return y * (linear[r][e] + square[r][e] * y);
    };
    exchange.weigh(at, i, term, add_constants, logits);
  });
}

// The transpose of `quadratic`: the sums over the children of weights[i,j] times 1, y and y².
inline void moments(In u, In w, In centres, In weights, Out masses, Out firsts, Out seconds) {
  Place at;
  Patch centre, first = {}, second = {};
  float mass[THREAD_ROWS] = {};
  at.read_patch(centres, centre);
  at.for_votes(u, w, [&](int i, const Patch& votes) {
    EACH(r, THREAD_ROWS) {
      float weight = weights[(at.row(r) * I + i) * J + at.j];
      mass[r] += weight;
      EACH(e, SLICE) {
        float y = votes[r][e] - centre[r][e];
        first[r][e] += weight * y;
        second[r][e] += weight * y * y;
      }
    }
  });
  EACH(r, THREAD_ROWS) if (at.owns(r) && at.slice == 0) masses[at.parent_in_part(r)] = mass[r];
  at.write_sums(first, firsts), at.write_sums(second, seconds);
}
