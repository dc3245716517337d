// Swaps the last two axes of an array with three. XLA moves one number at a time to do that.
#include "call.h"
#include "lanes.h"

constexpr long PATCH = 64;  // The side of what one task moves.

static void swap_axes(Threads<> threads, Array<const float> from, Array<float> to) {
  long rows = from.sides[1], columns = from.sides[2];
  long height = columns < PATCH ? PATCH * PATCH / L : PATCH;
  long width = rows < PATCH ? PATCH * PATCH / L : PATCH;
  long down = divide_up(rows, height), across = divide_up(columns, width);

  threads.run(from.sides[0] * down * across, [=](long task, NoScratch&) {
    long start = task / (down * across) * rows * columns;
    long top = task / across % down * height, bottom = smaller(top + height, rows);
    long left = task % across * width, right = smaller(left + width, columns);
    for (long y = top; y < bottom; y += L) {
      for (long x = left; x < right; x += L) {
        const float* source = &from[start + y * columns + x];
        float* target = &to[start + x * rows + y];
        if (y + L <= rows && x + L <= columns) {
          Table<L> square;
          UNROLLED for (int n = 0; n < L; n++) square[n] = load(source + n * columns);
          transpose(square);
          UNROLLED for (int n = 0; n < L; n++) store(square[n], target + n * rows);
          continue;
        }
        for (long m = 0; m < smaller(L, columns - x); m++) {
          for (long n = 0; n < smaller(L, rows - y); n++) {
            target[m * rows + n] = source[n * columns + m];
          }
        }
      }
    }
  });
}
