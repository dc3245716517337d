// The products of a transformer that is not being trained.
#include "call.h"
#include "lanes.h"

typedef unsigned Words __attribute__((vector_size(4 * L), aligned(4)));

// With ROUNDED, a lane holds two numbers in bfloat16, which lie a vector apart in their row.
constexpr int PACKED = ROUNDED ? 2 : 1;
constexpr int WIDE = 4, TALL = REGISTERS * 3 / 4 / WIDE;  // The sums that are kept in registers.

using Panel = Table<WIDE>;

inline Lanes packed(Lanes first, Lanes second) {
  auto rounded = [](Lanes x) { return (Words)x + 0x7fff + ((Words)x >> 16 & 1); };  // Ties to even.
  return ROUNDED ? (Lanes)(rounded(first) >> 16 | (rounded(second) & 0xffff0000)) : first;
}

inline Lanes multiply_add(Lanes sum, Lanes a, const float* b) {
#if ROUNDED
  Lanes each;
  asm("vbroadcastss %1, %0" : "=v"(each) : "m"(*b));  // These bits need be no valid float.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(each));
  return sum;
#else
  return sum + a * *b;
#endif
}

// x · Φ(x), with erfc as in formula 7.1.26 of Abramowitz and Stegun, which errs by 1.5e-7 at most.
inline Lanes gelu(Lanes x) {
  Lanes t = 1 / (1 + 0.3275911f * 0.70710678f * larger(x, -x)), series = {};
  for (float term : {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) {
    series = (series + term) * t;
  }
  Lanes tail = 0.5f * series * exponential(-0.5f * x * x);
  return x * (x > 0 ? 1 - tail : tail);
}

// Calls use(row, vector, sum) for each vector of  rows · panel, where a row has `depth` numbers.
template <class Use>
void multiply(const float* rows, long count, long stride, const Panel* panel, long depth, Use use) {
  for (long first = 0; first < count; first += TALL) {
    const float* starts[TALL];
    UNROLLED for (int m = 0; m < TALL; m++) starts[m] =
        rows + smaller(first + m, count - 1) * stride;
    Lanes sums[TALL][WIDE] = {};
    for (long k = 0; k < depth; k++) {
      UNROLLED for (int m = 0; m < TALL; m++) {
        UNROLLED for (int n = 0; n < WIDE; n++) {
          sums[m][n] = multiply_add(sums[m][n], panel[k][n], starts[m] + k);
        }
      }
    }
    Table<TALL, WIDE> done;
    UNROLLED for (int n = 0; n < TALL * WIDE; n++) done[n / WIDE][n % WIDE] =
        sums[n / WIDE][n % WIDE];
    for (long m = 0; m < smaller(TALL, count - first); m++) {
      UNROLLED for (int n = 0; n < WIDE; n++) use(first + m, n, done[m][n]);
    }
  }
}

// y = x · weights + bias, and then GELU if asked. With ROUNDED, `room` takes the packed rows of x.
static void dense(Threads threads, Array<const int> with_gelu, Array<const float> x,
                  Array<const float> weights, Array<const float> bias, Array<float> y,
                  Array<float> room) {
  constexpr long FEW = 32;
  long rows = x.sides[0], inputs = x.sides[1], outputs = y.sides[1];
  long depth = ROUNDED ? room.sides[1] : inputs, panels = divide_up(outputs, WIDE * L);
  threads.run(ROUNDED ? divide_up(rows, FEW) : 0, [=](long task, NoScratch&) {
    for (long row = task * FEW; row < smaller((task + 1) * FEW, rows); row++) {
      for (long k = 0; k < depth; k += L) {
        const float* from = &x[row * inputs + 2 * k];
        Lanes first = load_some(from, inputs - 2 * k),
              second = load_some(from + L, inputs - 2 * k - L);
        store(packed(first, second), &room[row * depth + k]);
      }
    }
  });

  long parts = divide_up(threads.count(), panels), size = divide_up(rows, parts);
  auto task = [=](long task, Panel& scratch) {
    Panel* panel = &scratch;
    long left = task % panels * WIDE * L, top = task / panels * size;
    auto weight = [=](long k, long column) {
      prefetch(weights.items + (k + 8) * outputs + column);
      return load_some(weights.items + k * outputs + column, k < inputs ? outputs - column : 0);
    };
    for (long k = 0; k < depth; k++) {
      long first = k / L * PACKED * L + k % L;
      for (int n = 0; n < WIDE; n++) {
        Lanes second = ROUNDED ? weight(first + L, left + n * L) : Lanes{};
        panel[k][n] = packed(weight(first, left + n * L), second);
      }
    }
    const float* packed_rows = (ROUNDED ? room.items : x.items) + top * depth;
    bool is_curved = with_gelu[0];
    multiply(packed_rows, smaller(size, rows - top), depth, panel, depth,
             [=](long row, int n, Lanes sum) {
               long column = left + n * L;
               float* to = y.items + (top + row) * outputs + column;
               prefetch(to + TALL * outputs);
               sum += load_some(bias.items + column, outputs - column);
               store_some(is_curved ? gelu(sum) : sum, to, outputs - column);
             });
  };
  threads.run<Panel>(panels * parts, task, depth);
}

// Turns a row of logits, with room up to whole vectors, into its softmax.
inline void softmax(float* row, long count) {
  Lanes peaks = all(-__FLT_MAX__), totals = {};
  for (long n = count; n % L; n++) row[n] = -__FLT_MAX__;
  for (long n = 0; n < count; n += L) peaks = larger(peaks, load(row + n));
  peaks = across_lanes(peaks, larger);
  for (long n = 0; n < count; n += L) {
    Lanes power = exponential(load(row + n) - peaks);
    store(power, row + n), totals += power;
  }
  Lanes share = 1 / across_lanes(totals, added);
  for (long n = 0; n < count; n += L) store(load(row + n) * share, row + n);
}

// softmax(queries · keysᵀ / √width) · values, where each is [batch, tokens, heads, width].
static void attend(Threads threads, Array<const float> queries, Array<const float> keys,
                   Array<const float> values, Array<float> mixed) {
  constexpr long FEW = 4 * TALL, SPAN = WIDE * L;  // The queries whose logits are held at once.
  long tokens = keys.sides[1], heads = keys.sides[2], width = keys.sides[3], stride = heads * width;
  long down = divide_up(tokens, SPAN), across = divide_up(width, SPAN), length = down * SPAN;
  auto task = [=](long task, Panel& scratch) {
    Panel *of_keys = &scratch, *of_values = of_keys + down * width;
    float *logits = (float*)(of_values + across * tokens), scale = 1 / __builtin_sqrtf(width);
    long start = task / heads * tokens * stride + task % heads * width;
    for (long top = 0; top < length; top += L) {
      for (long left = 0; left < width; left += L) {
        Table<L> square;
        ROLLED for (long n = 0; n < L; n++) {
          const float* key = keys.items + start + (top + n) * stride + left;
          square[n] = scale * load_some(key, top + n < tokens ? width - left : 0);
        }
        transpose(square);
        for (long n = 0; n < smaller(L, width - left); n++) {
          of_keys[top / SPAN * width + left + n][top % SPAN / L] = square[n];
        }
      }
    }
    for (long token = 0; token < tokens; token++) {
      for (long left = 0; left < across * SPAN; left += L) {
        Lanes value = load_some(values.items + start + token * stride + left, width - left);
        of_values[left / SPAN * tokens + token][left % SPAN / L] = value;
      }
    }
    for (long top = 0; top < tokens; top += FEW) {
      long count = smaller(FEW, tokens - top), first = start + top * stride;
      for (long p = 0; p < down; p++) {
        multiply(&queries[first], count, stride, of_keys + p * width, width,
                 [=](long row, int n, Lanes sum) {
                   store(sum, logits + row * length + p * SPAN + n * L);
                 });
      }
      for (long row = 0; row < count; row++) softmax(logits + row * length, tokens);
      for (long p = 0; p < across; p++) {
        multiply(logits, count, length, of_values + p * tokens, tokens,
                 [=](long row, int n, Lanes sum) {
                   long left = p * SPAN + n * L;
                   store_some(sum, mixed.items + first + row * stride + left, width - left);
                 });
      }
    }
  };
  threads.run<Panel>(keys.sides[0] * heads, task, down * (width + FEW) + across * tokens);
}
