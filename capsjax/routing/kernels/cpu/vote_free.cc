// Routing on convolutional votes, which are never formed:
//   vote[i,j] = Σ_tap transforms[tap, j]ᵀ · map[the tap's source, i]
// The child types share the transforms. So an agreement first pulls the parents' poses back through
// them, and a weighted sum first mixes the children. A row is one position of LANES examples.
#include "layer.h"

constexpr int D = CHILD_DIM, TAPS = SIZE_Y * SIZE_X;

using Children = Table<I, D>;
using Transforms = float[D][J][E];
using Narrow = Table<J, D>;  // One vector of the children's dimension for each parent.
using Scratch = Table<TAPS, J, D>;

// The taps of one window that fall on the map, and where.
struct Window {
  int count = 0, taps[TAPS];
  long sources[TAPS];
};

struct Voters {
  Array<const Children> map;  // [blocks, map rows, map columns]
  Array<const Transforms> transforms;
  Array<const int[SIZE_Y]> down;  // The map row that each tap of each line reads, or −1.
  Array<const int[SIZE_X]> across;

  explicit Voters(Buffers& b) : map(b), transforms(b), down(b), across(b) {}

  long rows() const { return map.sides[0] * down.size * across.size; }

  Window window(long row) const {
    long line = row / across.size, block = line / down.size;
    Window window;
    for (int tap = 0; tap < TAPS; tap++) {
      int y = down[line % down.size][tap / SIZE_X], x = across[row % across.size][tap % SIZE_X];
      if (y < 0 || x < 0) continue;
      window.taps[window.count] = tap;
      window.sources[window.count++] = (block * map.sides[1] + y) * map.sides[2] + x;
    }
    return window;
  }

  // pulled[j] = transforms[tap, j] · poses[j]
  void pull_back(int tap, const Poses& poses, Narrow& pulled) const {
    in_registers<J, D>([&](auto sums) {
      for (int e = 0; e < E; e++) {
        sums.add([&](int j, int d) { return poses[j][e] * transforms[tap][d][j][e]; });
      }
      sums.finish([&](int j, int d, Lanes sum) { pulled[j][d] = sum; });
    });
  }

  // poses[j] = Σ_n transforms[the window's n-th tap, j]ᵀ · mixed(n, j)
  template <class Mixed>
  void project(const Window& window, Mixed mixed, Poses& poses) const {
    in_registers<J, E>([&](auto sums) {
      for (int n = 0; n < window.count; n++) {
        const Transforms& transform = transforms[window.taps[n]];
        for (int d = 0; d < D; d++) {
          sums.add([&](int j, int e) { return mixed(n, j)[d] * transform[d][j][e]; });
        }
      }
      sums.finish([&](int j, int e, Lanes sum) { poses[j][e] = sum; });
    });
  }

  // logits[i,j] = ⟨vote[i,j], poses[j]⟩
  void agreement(const Window& window, const Poses& poses, Weights& logits, Scratch& pulled) const {
    for (int n = 0; n < window.count; n++) pull_back(window.taps[n], poses, pulled[n]);
    in_registers<I, J>([&](auto sums) {
      for (int n = 0; n < window.count; n++) {
        const Children& children = map[window.sources[n]];
        for (int d = 0; d < D; d++) {
          sums.add([&](int i, int j) { return children[i][d] * pulled[n][j][d]; });
        }
      }
      sums.finish([&](int i, int j, Lanes sum) { logits[i][j] = sum; });
    });
  }

  // poses[j] = Σ_i weights[i,j] · vote[i,j]
  void combine(const Window& window, const Weights& weights, Poses& poses, Scratch& mixed) const {
    for (int n = 0; n < window.count; n++) {
      const Children& children = map[window.sources[n]];
      in_registers<J, D>([&](auto sums) {
        for (int i = 0; i < I; i++) {
          sums.add([&](int j, int d) { return weights[i][j] * children[i][d]; });
        }
        sums.finish([&](int j, int d, Lanes sum) { mixed[n][j][d] = sum; });
      });
    }
    project(window, [&](int n, int j) -> const Table<D>& { return mixed[n][j]; }, poses);
  }
};

inline void add_up(const Children& children, Table<D>& sum) {
  clear(sum);
  for (int i = 0; i < I; i++) {
    UNROLLED for (int d = 0; d < D; d++) sum[d] += children[i][d];
  }
}

// sums[j] = Σ_i vote[i,j]
static void total(Threads threads, Voters voters, Array<Poses> sums) {
  threads.run<Table<TAPS, D>>(sums.size, [=](long row, Table<TAPS, D>& added) {
    Window window = voters.window(row);
    for (int n = 0; n < window.count; n++) add_up(voters.map[window.sources[n]], added[n]);
    voters.project(window, [&](int n, int) -> const Table<D>& { return added[n]; }, sums[row]);
  });
}

static void agreement(Threads threads, Voters voters, Array<const Poses> poses,
                      Array<Weights> logits) {
  threads.run<Scratch>(poses.size, [=](long row, Scratch& scratch) {
    voters.agreement(voters.window(row), poses[row], logits[row], scratch);
  });
}

static void combine(Threads threads, Voters voters, Array<const Weights> weights,
                    Array<Poses> sums) {
  threads.run<Scratch>(sums.size, [=](long row, Scratch& scratch) {
    voters.combine(voters.window(row), weights[row], sums[row], scratch);
  });
}

template <class Change>
void sweep(Threads threads, Voters voters, Array<const Poses> poses, Array<Weights> weights,
           Array<Poses> sums, Change change) {
  threads.run<Scratch>(poses.size, [=](long row, Scratch& scratch) {
    Window window = voters.window(row);
    voters.agreement(window, poses[row], weights[row], scratch);
    for (int i = 0; i < I; i++) change(row, i, weights[row][i]);
    voters.combine(window, weights[row], sums[row], scratch);
  });
}

#include "passes.h"

// d_vote[i,j] = common[j] + Σ_t weights[t][i,j] · offsets[t][j]
struct VoteGradient {
  Array<const Poses> common;
  Arrays<const Weights, TERMS> weights;
  Arrays<const Poses, TERMS> offsets;

  explicit VoteGradient(Buffers& b) : common(b), weights(b), offsets(b) {}

  // The common part counts as one more term.
  const Poses& offset(int t, long row) const { return t < TERMS ? offsets[t][row] : common[row]; }
};

using Pulled = Table<TERMS + 1, J, D>;

static void map_backward(Threads threads, Voters voters, VoteGradient gradient,
                         Array<Children> d_map) {
  auto spend = [=](long row, int tap, Children& d_children, Pulled& pulled) {
    for (int t = 0; t <= TERMS; t++) voters.pull_back(tap, gradient.offset(t, row), pulled[t]);
    Table<D> common = {};
    for (int j = 0; j < J; j++) {
      UNROLLED for (int d = 0; d < D; d++) common[d] += pulled[TERMS][j][d];
    }
    in_registers<I, D>([&](auto sums) {
      for (int t = 0; t < TERMS; t++) {
        const Weights& weights = gradient.weights[t][row];
        for (int j = 0; j < J; j++) {
          sums.add([&](int i, int d) { return weights[i][j] * pulled[t][j][d]; });
        }
      }
      sums.finish([&](int i, int d, Lanes sum) { d_children[i][d] += sum + common[d]; });
    });
  };

  long blocks = d_map.sides[0], height = voters.down.size, width = voters.across.size;
  threads.run(d_map.size, [=](long n, NoScratch&) { clear(d_map[n]); });
  // Lines that lie SIZE_Y apart read no row of the map in common, and so can run side by side.
  for (long phase = 0; phase < SIZE_Y; phase++) {
    long lines = divide_up(height - phase, SIZE_Y);
    threads.run<Pulled>(blocks * lines, [=](long task, Pulled& pulled) {
      long line = task / lines * height + task % lines * SIZE_Y + phase;
      for (long row = line * width; row < (line + 1) * width; row++) {
        Window window = voters.window(row);
        for (int n = 0; n < window.count; n++) {
          spend(row, window.taps[n], d_map[window.sources[n]], pulled);
        }
      }
    });
  }
}

// A task owns one parent, in one of PARTS of the rows, which the caller adds. It takes a run of
// rows at a time, since summing over lanes costs less once for a whole run.
constexpr int RUN = 8;

struct Run {
  int counts[TAPS];      // How many of its rows use each tap,
  long rows[TAPS][RUN];  // which,
  // and the children that they see there, mixed by each term.
  Table<TAPS, RUN, TERMS + 1, D> mixed;
  Table<I, TERMS + 1> weights;  // Those of one row, side by side so that they stay in the cache.
};

static void transforms_backward(Threads threads, Voters voters, VoteGradient gradient,
                                Array<float[TAPS][D * E]> d_transforms) {
  auto mix = [=](long row, int j, Run& run) {
    for (int i = 0; i < I; i++) {
      for (int t = 0; t < TERMS; t++) run.weights[i][t] = gradient.weights[t][row][i][j];
      run.weights[i][TERMS] = all(1);
    }
    Window window = voters.window(row);
    for (int n = 0; n < window.count; n++) {
      const Children& children = voters.map[window.sources[n]];
      int tap = window.taps[n], place = run.counts[tap]++;
      run.rows[tap][place] = row;
      in_registers<TERMS + 1, D>([&](auto sums) {
        for (int i = 0; i < I; i++) {
          sums.add([&](int t, int d) { return run.weights[i][t] * children[i][d]; });
        }
        sums.finish([&](int t, int d, Lanes sum) { run.mixed[tap][place][t][d] = sum; });
      });
    }
  };
  auto spend = [=](const Run& run, int tap, int j, float* d_transform) {
    Table<D * E> products;
    in_registers<D, E>([&](auto sums) {
      for (int n = 0; n < run.counts[tap]; n++) {
        for (int t = 0; t <= TERMS; t++) {
          const Table<E>& offset = gradient.offset(t, run.rows[tap][n])[j];
          sums.add([&](int d, int e) { return run.mixed[tap][n][t][d] * offset[e]; });
        }
      }
      sums.finish([&](int d, int e, Lanes sum) { products[d * E + e] = sum; });
    });
    add_lane_sums(products, d_transform);
  };

  long size = divide_up(voters.rows(), PARTS);
  threads.run<Run>(PARTS * J, [=](long task, Run& run) {
    int j = task % J;
    long first = task / J * size, end = smaller(first + size, voters.rows());
    clear(d_transforms[task]);
    for (long start = first; start < end; start += RUN) {
      clear(run.counts);
      for (long row = start; row < smaller(start + RUN, end); row++) mix(row, j, run);
      for (int tap = 0; tap < TAPS; tap++) spend(run, tap, j, d_transforms[task][tap]);
    }
  });
}
