// Swapping two axes. XLA moves one number at a time to do that.
#include "call.h"
#include "lanes.h"

constexpr long PATCH = 64;  // The side of what one task moves.

// From [count, rows, columns] to [count, columns, rows].
static void swap_axes(Threads threads, Array<const float> from, Array<float> to) {
  long rows = from.sides[1], columns = from.sides[2];
  long down = divide_up(rows, PATCH), across = divide_up(columns, PATCH);
  threads.run(from.sides[0] * down * across, [=](long task, NoScratch&) {
    long start = task / (down * across) * rows * columns;
    long top = task / across % down * PATCH, left = task % across * PATCH;
    for (long y = top; y < smaller(top + PATCH, rows); y += L) {
      for (long x = left; x < smaller(left + PATCH, columns); x += L) {
        Table<L> square;
        ROLLED for (long n = 0; n < L; n++) {
          square[n] =
              load_some(from.items + start + (y + n) * columns + x, y + n < rows ? columns - x : 0);
        }
        transpose(square);
        for (long n = 0; n < smaller(L, columns - x); n++) {
          store_some(square[n], to.items + start + (x + n) * rows + y, rows - y);
        }
      }
    }
  });
}

// Between examples [batch, numbers] and blocks [blocks, length, LANES], in either direction. Each
// example is cut into `strips` of that length, and each lane holds one. Zeros fill up the rest.
struct Packing {
  int strips, unpacks;
};

static void repack(Threads threads, Array<const Packing> packing, Array<float> from,
                   Array<float> to) {
  constexpr long SPAN = PATCH * PATCH / L;
  long strips = packing[0].strips, unpacks = packing[0].unpacks;
  Array<float> examples = unpacks ? to : from, blocks = unpacks ? from : to;
  long numbers = examples.sides[1], length = blocks.sides[1], spans = divide_up(length, SPAN);
  threads.run(blocks.sides[0] * spans, [=](long task, NoScratch&) {
    long block = task / spans, first = task % spans * SPAN, lengths[L];
    float* starts[L];
    for (long n = 0; n < L; n++) {
      long example = (block * L + n) / strips, before = (block * L + n) % strips * length;
      starts[n] = examples.items + example * numbers + before;
      lengths[n] = example < examples.sides[0] ? smaller(length, numbers - before) : 0;
    }
    for (long x = first; x < smaller(first + SPAN, length); x += L) {
      float* packed = &blocks[(block * length + x) * L];
      Table<L> square;
      ROLLED for (long n = 0; n < L; n++) {
        square[n] = unpacks ? load_some(packed + n * L, x + n < length ? L : 0)
                            : load_some(starts[n] + x, lengths[n] - x);
      }
      transpose(square);
      ROLLED for (long n = 0; n < L; n++) {
        if (unpacks) store_some(square[n], starts[n] + x, lengths[n] - x);
        if (!unpacks && x + n < length) store(square[n], packed + n * L);
      }
    }
  });
}
