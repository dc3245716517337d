// Winograd convolution. Channels lie in the lanes, and `ops/winograd.py` has the method.
//
// Along each of the axes y and x, a tile of outputs is  A · ((G · kernel) ⊙ (B · inputs)), with
// TERMS products. A third axis, z, is convolved directly, on those terms; an image has one place
// along it. A task takes a run of tiles through all steps, so that the terms never leave its cache.
#include "call.h"
#include "lanes.h"

constexpr int TERMS = TERMS_Y * TERMS_X, TAPS = SIZE_Y * SIZE_X;
constexpr float B_Y[TERMS_Y][REACH_Y] = INPUTS_Y, B_X[TERMS_X][REACH_X] = INPUTS_X;
constexpr float G_Y[TERMS_Y][SIZE_Y] = KERNEL_Y, G_X[TERMS_X][SIZE_X] = KERNEL_X;
constexpr float A_Y[TILE_Y][TERMS_Y] = OUTPUTS_Y, A_X[TILE_X][TERMS_X] = OUTPUTS_X;
constexpr int RUN = 24;  // The tiles that are computed together, for a GROUP of output vectors.

// Σ_n factor(n) · x(n). Once this is unrolled, the factors are constants, and zeros cost nothing.
template <int N, class Factor, class Value>
Lanes mix(Factor factor, Value x) {
  Lanes sum = all(-0.f);  // Unlike 0, this can be added without changing anything, and so is not.
  UNROLLED for (int n = 0; n < N; n++) {
    if (factor(n) != 0) sum += factor(n) * x(n);
  }
  return sum;
}

// Calls put(a, b, entry) for each entry of down · x · acrossᵀ, where x has M × N entries.
template <int A, int B, int M, int N, class Down, class Across, class Get, class Put>
void transform(Down down, Across across, Get x, Put put) {
  Table<A, N> half;
  ROLLED for (int n = 0; n < N; n++) {
    Table<M> column;
    UNROLLED for (int m = 0; m < M; m++) column[m] = x(m, n);
    UNROLLED for (int a = 0; a < A; a++) {
      half[a][n] = mix<M>([&](int m) { return down(a, m); }, [&](int m) { return column[m]; });
    }
  }
  ROLLED for (int a = 0; a < A; a++) {
    Table<N> row;
    UNROLLED for (int n = 0; n < N; n++) row[n] = half[a][n];
    UNROLLED for (int b = 0; b < B; b++) {
      put(a, b, mix<N>([&](int n) { return across(b, n); }, [&](int n) { return row[n]; }));
    }
  }
}

#define MATRIX(name) [&](int row, int column) { return name[row][column]; }
#define TRANSPOSED(name) [&](int row, int column) { return name[column][row]; }

// How far before a map's first place the first tile starts, and whether the kernel is taken
// `backward`: mirrored, and from its outputs to its inputs.
struct Geometry {
  int inputs_y, inputs_x, inputs_z, outputs_y, outputs_x, backward;
};

// Tiles are numbered with z last. Each line along z ends in tiles that only feed those before them.
struct Tile {
  long z, x, y, example, length, across, down, count;

  Tile(const int64_t* outputs, Geometry before, long number = 0)
      : length(outputs[3] + SIZE_Z - 1),
        across(divide_up(outputs[2] + before.outputs_x, TILE_X)),
        down(divide_up(outputs[1] + before.outputs_y, TILE_Y)),
        count(outputs[0] * down * across * length) {
    z = number % length, number /= length;
    x = number % across, number /= across;
    y = number % down, example = number / down;
  }

  void advance() {
    if (++z == length) z = 0, x++;
    if (x == across) x = 0, y++;
    if (y == down) y = 0, example++;
  }
};

// One vector of channels in a patch of a map [batch, y, x, z, channels], which may reach outside.
template <class Number>
struct Patch {
  Number* corner;
  long top, left, height, width, row, column, channels;

  Patch(Array<Number> map, long example, long top, long left, long z, long vector)
      : top(top), left(left), height(map.sides[1]), width(map.sides[2]) {
    column = map.sides[3] * map.sides[4], row = width * column;
    corner = map.items + (example * height + top) * row + left * column + z * map.sides[4];
    corner += vector * L;
    bool exists = example < map.sides[0] && z >= 0 && z < map.sides[3];
    channels = exists ? map.sides[4] - vector * L : 0;
  }

  bool has(int y, int x) const {
    return (unsigned long)(top + y) < height && (unsigned long)(left + x) < width;
  }
  Lanes read(int y, int x) const {
    return has(y, x) ? load_some(corner + y * row + x * column, channels) : Lanes{};
  }
  void write(int y, int x, Lanes value) const {
    if (has(y, x)) store_some(value, corner + y * row + x * column, channels);
  }
};

template <class Number>
Patch<Number> outputs_of(const Tile& tile, Array<Number> y, Geometry before, long vector) {
  long top = tile.y * TILE_Y - before.outputs_y, left = tile.x * TILE_X - before.outputs_x;
  return {y, tile.example, top, left, tile.z, vector};
}

// The terms of one vector of channels. An odd length spreads them over the cache's sets.
constexpr int LENGTH = (RUN + SIZE_Z - 1) | 1;
using Run = Table<TERMS, LENGTH>;

// The terms that `count` tiles need, from this one on: a `Run` for each vector of channels.
inline void spread_inputs(Tile tile, long count, Array<const float> x, Geometry before,
                          Run* terms) {
  for (int t = 0; t < count + SIZE_Z - 1; t++, tile.advance()) {
    long top = tile.y * STEP_Y - before.inputs_y, left = tile.x * STEP_X - before.inputs_x;
    for (long v = 0; v * L < x.sides[4]; v++) {
      Patch<const float> patch(x, tile.example, top, left, tile.z - before.inputs_z, v);
      transform<TERMS_Y, TERMS_X, REACH_Y, REACH_X>(
          MATRIX(B_Y), MATRIX(B_X), [&](int y, int x) { return patch.read(y, x); },
          [&](int a, int b, Lanes x) { terms[v][a * TERMS_X + b][t] = x; });
    }
  }
}

// From [SIZE_Y, SIZE_X, SIZE_Z, inputs, outputs] to [groups, TERMS, SIZE_Z, inputs, GROUP].
struct Block {
  Table<TAPS, L> taps;
  Table<TERMS, L, GROUP> terms;
};

inline void spread_kernel(Threads threads, bool backward, Array<const float> kernel,
                          Array<Table<GROUP>> terms) {
  long rows = kernel.sides[3], columns = kernel.sides[4];
  long groups = terms.sides[0], inputs = terms.sides[3], vectors = divide_up(inputs, L);
  threads.run<Block>(SIZE_Z * groups * vectors, [=](long task, Block& block) {
    long z = task / (groups * vectors), n = task % (groups * vectors);  // In the kernel's order.
    long group = backward ? n / vectors : n % groups,
         first = L * (backward ? n % vectors : n / groups);
    long count = smaller(L, inputs - first);
    for (int k = 0; k < GROUP; k++) {
      long output = (group * GROUP + k) * L;
      long row = backward ? output : first, column = backward ? first : output;
      for (int tap = 0; tap < TAPS; tap++) {
        long place = backward ? (TAPS - tap) * SIZE_Z - 1 - z : tap * SIZE_Z + z;
        const float* corner = kernel.items + (place * rows + row) * columns + column;
        ROLLED for (int c = 0; c < L; c++) {
          block.taps[tap][c] =
              load_some(corner + c * columns, row + c < rows ? columns - column : 0);
        }
        if (backward) transpose(block.taps[tap]);
      }
      for (int c = 0; c < count; c++) {
        transform<TERMS_Y, TERMS_X, SIZE_Y, SIZE_X>(
            MATRIX(G_Y), MATRIX(G_X), [&](int y, int x) { return block.taps[y * SIZE_X + x][c]; },
            [&](int a, int b, Lanes x) { block.terms[a * TERMS_X + b][c][k] = x; });
      }
    }
    for (int term = 0; term < TERMS; term++) {
      Table<GROUP>* to = &terms[((group * TERMS + term) * SIZE_Z + z) * inputs + first];
      for (int c = 0; c < count; c++) to[c] = block.terms[term][c];
    }
  });
}

// The `kernel` is only room for the terms of the `taps`. Made just now, they are still in a cache.
static void convolve(Threads threads, Array<const Geometry> geometry, Array<const float> x,
                     Array<const float> taps, Array<float> y, Array<Table<GROUP>> kernel) {
  Geometry before = geometry[0];
  spread_kernel(threads, before.backward, taps, kernel);
  long inputs = x.sides[4], vectors = divide_up(inputs, L), groups = kernel.sides[0];
  long tiles = Tile(y.sides, before).count, runs = divide_up(tiles, RUN);
  // With few runs, threads share one by its outputs.
  long shares = runs < 3 * threads.count() ? smaller(groups, threads.count()) : 1;
  auto task = [=](long task, Run& scratch) {
    Run *products = &scratch, *terms = products + GROUP;
    long first = task / shares * RUN, count = smaller(RUN, tiles - first);
    const Tile start(y.sides, before, first);
    for (long v = 0; v < vectors && count < RUN; v++) clear(terms[v]);
    spread_inputs(start, count, x, before, terms);
    for (long group = task % shares; group < groups; group += shares) {
      for (int term = 0; term < TERMS; term++) {
        in_registers<GROUP, RUN>([&](auto sums) {
          if (sums.first_n >= count) return;
          const Table<GROUP>* weights = &kernel[(group * TERMS + term) * SIZE_Z * inputs];
          ROLLED for (int z = 0; z < SIZE_Z; z++) {
            for (long v = 0; v < vectors; v++) {
              const float* channel = (const float*)(terms[v][term] + z);
              UNROLLED for (long c = smaller(L, inputs - v * L); c > 0; c--, weights++, channel++) {
                prefetch(weights + 16);
                sums.add([&](int k, int t) { return (*weights)[k] * channel[t * L]; });
              }
            }
          }
          sums.finish([&](int k, int t, Lanes sum) { products[k][term][t] = sum; });
        });
      }
      Tile tile = start;
      for (int t = 0; t < count; t++, tile.advance()) {
        ROLLED for (int k = 0; k < GROUP; k++) {
          Patch<float> patch = outputs_of(tile, y, before, group * GROUP + k);
          transform<TILE_Y, TILE_X, TERMS_Y, TERMS_X>(
              MATRIX(A_Y), MATRIX(A_X),
              [&](int a, int b) { return products[k][a * TERMS_X + b][t]; },
              [&](int y, int x, Lanes sum) { patch.write(y, x, sum); });
        }
      }
    }
  };
  threads.run<Run>(runs * shares, task, GROUP + vectors);
}

// The kernel's gradient, for each of some parts of the tiles, which the caller adds. A task owns
// one part, and a share of the outputs that is small enough for its sums to stay in the cache.
static void kernel_backward(Threads threads, Array<const Geometry> geometry, Array<const float> x,
                            Array<const float> d_y, Array<float> d_kernel) {
  using Square = Table<L, GROUP>;  // For one vector of inputs.
  constexpr long MOST_BYTES = 1 << 22;
  Geometry before = geometry[0];
  long inputs = x.sides[4], outputs = d_y.sides[4], parts = d_kernel.sides[0];
  long vectors = divide_up(inputs, L), groups = divide_up(outputs, GROUP * L);
  long per_group = vectors * TERMS * SIZE_Z, bytes = per_group * sizeof(Square);
  long share = smaller(divide_up(MOST_BYTES, bytes), divide_up(groups * parts, threads.count()));
  long shares = divide_up(groups, share = smaller(share, groups));
  long tiles = Tile(d_y.sides, before).count, size = divide_up(tiles, parts);

  auto add_run = [=](Tile tile, long count, long group, const Run* terms, Run* d_terms,
                     Square* totals) {
    for (int t = 0; t < count; t++, tile.advance()) {
      ROLLED for (int k = 0; k < GROUP; k++) {
        Patch<const float> patch = outputs_of(tile, d_y, before, group * GROUP + k);
        transform<TERMS_Y, TERMS_X, TILE_Y, TILE_X>(
            TRANSPOSED(A_Y), TRANSPOSED(A_X), [&](int y, int x) { return patch.read(y, x); },
            [&](int a, int b, Lanes x) { d_terms[k][a * TERMS_X + b][t] = x; });
      }
    }
    for (int term = 0; term < TERMS; term++) {
      for (long n = 0; n < vectors * SIZE_Z; n++, totals++) {
        const float* channels = (const float*)(terms[n / SIZE_Z][term] + n % SIZE_Z);
        prefetch(totals + 1);
        in_registers<GROUP, L>([&](auto sums) {
          if (n / SIZE_Z * L + sums.first_n >= inputs) return;
          for (int t = 0; t < count; t++) {
            sums.add([&](int k, int c) { return d_terms[k][term][t] * channels[t * L + c]; });
          }
          sums.finish([&](int k, int c, Lanes sum) { (*totals)[c][k] += sum; });
        });
      }
    }
  };

  auto gather = [=](const Square* totals, long group, float* d_part) {
    for (long n = 0; n < vectors * SIZE_Z; n++) {
      long z = n % SIZE_Z, first = n / SIZE_Z * L;
      for (long entry = 0; entry < smaller(L, inputs - first) * GROUP; entry++) {
        long c = entry / GROUP, k = entry % GROUP, output = (group * GROUP + k) * L;
        float* to = d_part + (z * inputs + first + c) * outputs + output;
        transform<SIZE_Y, SIZE_X, TERMS_Y, TERMS_X>(
            TRANSPOSED(G_Y), TRANSPOSED(G_X),
            [&](int a, int b) { return totals[(a * TERMS_X + b) * vectors * SIZE_Z + n][c][k]; },
            [&](int y, int x, Lanes sum) {
              store_some(sum, to + (y * SIZE_X + x) * SIZE_Z * inputs * outputs, outputs - output);
            });
      }
    }
  };

  auto task = [=](long task, Run& scratch) {
    Run *d_terms = &scratch, *terms = d_terms + GROUP;
    Square* totals = (Square*)(terms + vectors);
    long part = task / shares, end = smaller((part + 1) * size, tiles);
    long first_group = task % shares * share, own = smaller(share, groups - first_group);
    __builtin_memset(totals, 0, own * bytes);
    for (long first = part * size; first < end; first += RUN) {
      const Tile start(d_y.sides, before, first);
      long count = smaller(RUN, end - first);
      spread_inputs(start, count, x, before, terms);
      for (long n = 0; n < own; n++) {
        add_run(start, count, first_group + n, terms, d_terms, totals + n * per_group);
      }
    }
    float* d_part = &d_kernel[part * (d_kernel.size / parts)];
    for (long n = 0; n < own; n++) gather(totals + n * per_group, first_group + n, d_part);
  };
  threads.run<Run>(parts * shares, task, GROUP + vectors + divide_up(share * bytes, sizeof(Run)));
}
