// Winograd convolution at stride 1. Channels lie in the lanes, and `ops/winograd.py` has the
// method.
//
// Along each axis, a tile of TILE outputs is  A · ((G · kernel) ⊙ (B · inputs)), with TERMS
// products. A task takes a run of tiles through all three steps, so that the terms never leave its
// cache.
#include "call.h"
#include "lanes.h"

constexpr int TERMS_Y = TILE_Y + SIZE_Y - 1, TERMS_X = TILE_X + SIZE_X - 1;
constexpr int TERMS = TERMS_Y * TERMS_X;
constexpr float B_Y[TERMS_Y][TERMS_Y] = INPUTS_Y, B_X[TERMS_X][TERMS_X] = INPUTS_X;
constexpr float G_Y[TERMS_Y][SIZE_Y] = KERNEL_Y, G_X[TERMS_X][SIZE_X] = KERNEL_X;
constexpr float A_Y[TILE_Y][TERMS_Y] = OUTPUTS_Y, A_X[TILE_X][TERMS_X] = OUTPUTS_X;
constexpr int PAIR = 2, RUN = 24;  // The vectors of outputs, and the tiles, computed together.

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
  for (int n = 0; n < N; n++) {
    Table<M> column;
    UNROLLED for (int m = 0; m < M; m++) column[m] = x(m, n);
    UNROLLED for (int a = 0; a < A; a++) {
      half[a][n] = mix<M>([&](int m) { return down(a, m); }, [&](int m) { return column[m]; });
    }
  }
  for (int a = 0; a < A; a++) {
    Table<N> row = half[a];
    UNROLLED for (int b = 0; b < B; b++) {
      put(a, b, mix<N>([&](int n) { return across(b, n); }, [&](int n) { return row[n]; }));
    }
  }
}

#define MATRIX(name) [&](int row, int column) { return name[row][column]; }
#define TRANSPOSED(name) [&](int row, int column) { return name[column][row]; }

// A patch of a map [batch, height, width, channels], which may reach over its edges.
template <class Number>
struct Patch {
  Number* map;
  long height, width, channels, top, left;

  bool has(int y, int x) const {
    return top + y >= 0 && top + y < height && left + x >= 0 && left + x < width;
  }
  Number* at(int y, int x, long vector) const {
    return map + ((top + y) * width + left + x) * channels + vector * L;
  }
  Lanes read(int y, int x, long vector) const {
    return has(y, x) ? load(at(y, x, vector)) : Lanes{};
  }
};

struct Tiles {
  long down, across, count;

  explicit Tiles(const int64_t* outputs)
      : down(divide_up(outputs[1], TILE_Y)),
        across(divide_up(outputs[2], TILE_X)),
        count(outputs[0] * down * across) {}

  // `above` and `before` are the zeros that pad the map.
  template <class Number>
  Patch<Number> patch(Array<Number> map, long tile, long above = 0, long before = 0) const {
    long height = map.sides[1], width = map.sides[2], channels = map.sides[3];
    return {&map[tile / (down * across) * height * width * channels],
            height,
            width,
            channels,
            tile / across % down * TILE_Y - above,
            tile % across * TILE_X - before};
  }
};

// From [SIZE_Y, SIZE_X, inputs, outputs] to the order in which `convolve` reads its terms:
// [pairs of output vectors, TERMS, inputs, PAIR].
static void spread_kernel(Threads<> threads, Array<const float> kernel, Array<Table<PAIR>> terms) {
  long inputs = kernel.sides[2], outputs = kernel.sides[3];
  threads.run(outputs / (PAIR * L), [=](long pair, NoScratch&) {
    for (long c = 0; c < inputs; c++) {
      for (int v = 0; v < PAIR; v++) {
        const float* first = &kernel[c * outputs + (pair * PAIR + v) * L];
        transform<TERMS_Y, TERMS_X, SIZE_Y, SIZE_X>(
            MATRIX(G_Y), MATRIX(G_X),
            [&](int y, int x) { return load(first + (y * SIZE_X + x) * inputs * outputs); },
            [&](int a, int b, Lanes x) {
              terms[(pair * TERMS + a * TERMS_X + b) * inputs + c][v] = x;
            });
      }
    }
  });
}

using Run = Table<TERMS, RUN>;

// The terms of `count` tiles, one `Run` for each vector of channels. Zeros fill a short run.
inline void spread_inputs(Tiles tiles, Array<const float> x, Array<const int> padding, long first,
                          long count, Run* terms) {
  long vectors = x.sides[3] / L;
  for (long v = 0; v < vectors && count < RUN; v++) clear(terms[v]);
  for (int t = 0; t < count; t++) {
    Patch<const float> patch = tiles.patch(x, first + t, padding[0], padding[1]);
    for (long v = 0; v < vectors; v++) {
      transform<TERMS_Y, TERMS_X, TERMS_Y, TERMS_X>(
          MATRIX(B_Y), MATRIX(B_X), [&](int y, int x) { return patch.read(y, x, v); },
          [&](int a, int b, Lanes x) { terms[v][a * TERMS_X + b][t] = x; });
    }
  }
}

// The scratch memory holds one `Run` for each vector of a PAIR, and then for each of the inputs.
static void convolve(Threads<Run> threads, Array<const float> x, Array<const Table<PAIR>> kernel,
                     Array<const int> padding, Array<float> y) {
  Tiles tiles(y.sides);
  long vectors = x.sides[3] / L, pairs = y.sides[3] / (PAIR * L);
  threads.run(divide_up(tiles.count, RUN), [=](long task, Run& scratch) {
    Run *products = &scratch, *inputs = products + PAIR;
    long first = task * RUN, count = smaller(RUN, tiles.count - first);
    spread_inputs(tiles, x, padding, first, count, inputs);
    for (long pair = 0; pair < pairs; pair++) {
      for (int term = 0; term < TERMS; term++) {
        const Table<PAIR>* weights = &kernel[(pair * TERMS + term) * vectors * L];
        in_registers<PAIR, RUN>([&](auto sums) {
          if (sums.first_n >= count) return;
          for (long v = 0; v < vectors; v++) {
            const float* channels = (const float*)&inputs[v][term];
            for (int c = 0; c < L; c++) {
              sums.add([&](int k, int t) { return weights[v * L + c][k] * channels[t * L + c]; });
            }
          }
          sums.finish([&](int k, int t, Lanes sum) { products[k][term][t] = sum; });
        });
      }
      for (int t = 0; t < count; t++) {
        Patch<float> patch = tiles.patch(y, first + t);
        for (int k = 0; k < PAIR; k++) {
          transform<TILE_Y, TILE_X, TERMS_Y, TERMS_X>(
              MATRIX(A_Y), MATRIX(A_X),
              [&](int a, int b) { return products[k][a * TERMS_X + b][t]; },
              [&](int y, int x, Lanes sum) {
                if (patch.has(y, x)) store(sum, patch.at(y, x, pair * PAIR + k));
              });
        }
      }
    }
  });
}

// The gradient of the kernel's terms, in parts of the tiles that `gather_kernel` adds. The scratch
// memory holds one `Run` for each vector of a PAIR, and then for each of the inputs. A task owns
// one part, and a share of the output channels that is small enough for its sums to stay in the
// cache.
static void terms_backward(Threads<Run> threads, Array<const float> x, Array<const float> d_y,
                           Array<const int> padding, Array<Table<L, PAIR>> d_terms) {
  constexpr long MOST_BYTES = 1 << 19;
  Tiles tiles(d_y.sides);
  long vectors = x.sides[3] / L, pairs = d_y.sides[3] / (PAIR * L), parts = d_terms.sides[0];
  long per_pair = TERMS * vectors, size = divide_up(tiles.count, parts);
  long share = divide_up(MOST_BYTES, per_pair * sizeof d_terms[0]),
       shares = divide_up(pairs, share);
  threads.run(parts * shares, [=](long task, Run& scratch) {
    Run *outputs = &scratch, *inputs = outputs + PAIR;
    long part = task / shares, start = part * size, end = smaller(start + size, tiles.count);
    long first_pair = task % shares * share, end_pair = smaller(first_pair + share, pairs);
    Table<L, PAIR>* sums_of_part = &d_terms[part * pairs * per_pair];
    for (long n = first_pair * per_pair; n < end_pair * per_pair; n++) clear(sums_of_part[n]);

    for (long first = start; first < end; first += RUN) {
      long count = smaller(RUN, end - first);
      spread_inputs(tiles, x, padding, first, count, inputs);
      for (long pair = first_pair; pair < end_pair; pair++) {
        for (int t = 0; t < count; t++) {
          Patch<const float> patch = tiles.patch(d_y, first + t);
          for (int k = 0; k < PAIR; k++) {
            transform<TERMS_Y, TERMS_X, TILE_Y, TILE_X>(
                TRANSPOSED(A_Y), TRANSPOSED(A_X),
                [&](int y, int x) { return patch.read(y, x, pair * PAIR + k); },
                [&](int a, int b, Lanes x) { outputs[k][a * TERMS_X + b][t] = x; });
          }
        }
        for (long n = 0; n < per_pair; n++) {
          long term = n / vectors;
          const float* channels = (const float*)&inputs[n % vectors][term];
          Table<L, PAIR>& total = sums_of_part[pair * per_pair + n];
          in_registers<PAIR, L>([&](auto sums) {
            for (int t = 0; t < count; t++) {
              sums.add([&](int k, int c) { return outputs[k][term][t] * channels[t * L + c]; });
            }
            sums.finish([&](int k, int c, Lanes sum) { total[c][k] += sum; });
          });
        }
      }
    }
  });
}

// From [parts, pairs of output vectors, TERMS, inputs, PAIR] to [SIZE_Y, SIZE_X, inputs, outputs].
static void gather_kernel(Threads<> threads, Array<const Table<PAIR>> d_terms,
                          Array<float> d_kernel) {
  long inputs = d_kernel.sides[2], outputs = d_kernel.sides[3], pairs = outputs / (PAIR * L);
  threads.run(pairs, [=](long pair, NoScratch&) {
    for (long c = 0; c < inputs; c++) {
      for (int v = 0; v < PAIR; v++) {
        auto total = [&](int a, int b) {
          Lanes sum = {};
          for (long part = 0; part < d_terms.sides[0]; part++) {
            sum += d_terms[((part * pairs + pair) * TERMS + a * TERMS_X + b) * inputs + c][v];
          }
          return sum;
        };
        float* first = &d_kernel[c * outputs + (pair * PAIR + v) * L];
        transform<SIZE_Y, SIZE_X, TERMS_Y, TERMS_X>(
            TRANSPOSED(G_Y), TRANSPOSED(G_X), total, [&](int y, int x, Lanes sum) {
              store(sum, first + (y * SIZE_X + x) * inputs * outputs);
            });
      }
    }
  });
}
