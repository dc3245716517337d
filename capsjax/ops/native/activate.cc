// What follows a convolution, in one visit to each number: a norm's scaling, ReLU and the squash.
//
// A map is [rows, dim, types], and a vector holds several types. So the squash is elementwise.
#include "call.h"
#include "lanes.h"

using Vector = Table<1>;

struct Steps {
  int relu, squash;
};

constexpr float EPSILON = 1e-20f;  // As in `ops/squash.py`.

// Calls task(part, first row, end of its rows), for the rows cut evenly into parts.
template <class Task>
void for_parts(Threads threads, long rows, long parts, Task task) {
  long size = divide_up(rows, parts);
  threads.run(parts, [=](long part, NoScratch&) {
    task(part, part * size, smaller((part + 1) * size, rows));
  });
}

// sums[part] = the sums of x and of x², over that part's rows
static void moments(Threads threads, Array<const Vector> x, Array<Vector> sums) {
  long width = x.size / x.sides[0];
  for_parts(threads, x.sides[0], sums.sides[0], [=](long part, long first, long end) {
    Vector *plain = &sums[2 * part * width], *squares = plain + width;
    for (long n = 0; n < 2 * width; n++) clear(plain[n]);
    for (constexpr long FEW = 16; first < end; first += FEW) {  // Short sums round less.
      for (long n = 0; n < width; n++) {
        Lanes sum = {}, sum_of_squares = {};
        for (long row = first; row < smaller(first + FEW, end); row++) {
          Lanes value = x[row * width + n][0];
          sum += value, sum_of_squares += value * value;
        }
        plain[n][0] += sum, squares[n][0] += sum_of_squares;
      }
    }
  });
}

struct Inputs {
  Steps steps;
  Array<const Vector> x, factor, offset;
  long rows, width, types;  // The last two count vectors.

  explicit Inputs(Buffers& b) : steps(Array<const Steps>(b)[0]), x(b), factor(b), offset(b) {
    rows = x.sides[0], width = factor.size, types = width / x.sides[1];
  }

  // What is squashed. A NaN stays one.
  Lanes sum(long row, long n) const {
    Lanes scaled = x[row * width + n][0] * factor[n][0] + offset[n][0];
    return steps.relu ? (scaled < 0 ? Lanes{} : scaled) : scaled;
  }
};

static void activate(Threads threads, Inputs given, Array<Vector> y) {
  for_parts(threads, given.rows, divide_up(y.size, 4096), [=](long, long first, long end) {
    const Inputs in = given;  // Unlike the closure, this cannot be what a store changes.
    for (long row = first; row < end; row++) {
      Vector* out = &y[row * in.width];
      for (long type = 0; type < in.types; type++) {
        Lanes squared = {};
        for (long n = type; n < in.width; n += in.types) {
          Lanes sum = out[n][0] = in.sum(row, n);
          squared += sum * sum;
        }
        if (!in.steps.squash) continue;
        Lanes shrink = square_root(squared + EPSILON) / (1 + squared);
        for (long n = type; n < in.width; n += in.types) out[n][0] *= shrink;
      }
    }
  });
}

// d_scaling[part] = the gradients of the factors and of the offsets, over that part's rows
static void activate_backward(Threads threads, Inputs given, Array<const Vector> d_y,
                              Array<Vector> d_x, Array<Vector> d_scaling) {
  for_parts(threads, given.rows, d_scaling.sides[0], [=](long part, long first, long end) {
    const Inputs in = given;
    Vector *d_factor = &d_scaling[2 * part * in.width], *d_offset = d_factor + in.width;
    for (long n = 0; n < 2 * in.width; n++) clear(d_factor[n]);
    for (long row = first; row < end; row++) {
      long start = row * in.width;
      for (long type = 0; type < in.types; type++) {
        Lanes shrink = all(1), outward = {};  // d_sum = shrink · d_y + outward · sum
        if (in.steps.squash) {
          Lanes squared = {}, along = {};
          for (long n = type; n < in.width; n += in.types) {
            Lanes sum = in.sum(row, n);
            squared += sum * sum, along += sum * d_y[start + n][0];
          }
          Lanes length = square_root(squared + EPSILON), share = 1 / (1 + squared);
          shrink = length * share;
          outward = along * share * (1 / length - 2 * shrink);
        }
        for (long n = type; n < in.width; n += in.types) {
          Lanes sum = in.sum(row, n), d_sum = shrink * d_y[start + n][0];
          if (in.steps.squash) d_sum += outward * sum;
          if (in.steps.relu) d_sum = sum > 0 ? d_sum : Lanes{};
          d_x[start + n][0] = d_sum * in.factor[n][0];
          d_factor[n][0] += d_sum * in.x[start + n][0], d_offset[n][0] += d_sum;
        }
      }
    }
  });
}
