// How the THREADS of one block share out work. The order of every sum follows from the sizes alone.
#pragma once

#define EACH(n, COUNT) _Pragma("unroll") for (int n = 0; n < COUNT; n++)

using In = const float*;
using Out = float*;

constexpr int WARP = 32;

constexpr int divide_up(int count, int size) { return (count + size - 1) / size; }
constexpr int smaller(int a, int b) { return a < b ? a : b; }

// For shared memory. With lines of odd length, a column lies in different banks.
template <int COUNT, int LINES, int COLUMNS>
using Tile = float[COUNT][LINES][COLUMNS | 1];

// COUNT buffers of one kind.
template <int COUNT>
struct Several {
  In buffers[COUNT ? COUNT : 1];

  In operator[](int n) const {  // A plain index would move the pointers out of the registers.
    In found = nullptr;
    EACH(k, COUNT) found = k == n ? buffers[k] : found;
    return found;
  }
};

// Reads COUNT consecutive numbers, from an offset in a buffer that is a multiple of COUNT.
template <int COUNT>
void read(In from, float (&to)[COUNT]) {
  if constexpr (COUNT % 4 == 0) {
    EACH(n, COUNT / 4) {
      float4 four = reinterpret_cast<const float4*>(from)[n];
      to[4 * n] = four.x, to[4 * n + 1] = four.y, to[4 * n + 2] = four.z, to[4 * n + 3] = four.w;
    }
  } else {
    EACH(n, COUNT) to[n] = from[n];
  }
}

// Calls task(line, column) once for each cell. Neighbouring threads take neighbouring columns.
template <int LINES, int COLUMNS, class Task>
void share_out(Task task) {
#pragma unroll 4
  for (int n = threadIdx.x; n < LINES * COLUMNS; n += THREADS) task(n / COLUMNS, n % COLUMNS);
}

// tile[n][line][column] = start(n)[line · STRIDE + column], or 0 where start(n) is null.
template <int COLUMNS, int STRIDE = COLUMNS, int COUNT, int LINES, class Start>
void fetch(Tile<COUNT, LINES, COLUMNS>& tile, Start start) {
  constexpr int CREW = THREADS / COUNT / 8 * 8;  // Eight numbers in a row are one read of memory.
  int n = threadIdx.x / CREW;
  if (n >= COUNT) return;
  In from = start(n);
  EACH(round, divide_up(LINES * COLUMNS, CREW)) {  // Unrolled, all of these reads wait at once.
    int k = round * CREW + threadIdx.x % CREW, line = k / COLUMNS, column = k % COLUMNS;
    if (line < LINES) tile[n][line][column] = from ? from[line * STRIDE + column] : 0;
  }
}

// Neighbouring threads of a warp, which work on one line of LENGTH numbers.
template <int SIZE, int LENGTH>
struct Team {
  bool has_a_line;

  template <class Task>
  void each(Task task) const {
#pragma unroll 4
    for (int n = threadIdx.x % SIZE; has_a_line && n < LENGTH; n += SIZE) task(n);
  }

  // Each gives its own x, and gets join() of them all.
  template <class Join>
  float pool(float x, Join join) const {
    for (int step = SIZE / 2; step; step /= 2) x = join(x, __shfl_xor_sync(~0u, x, step));
    return x;
  }
  float sum(float x) const {
    return pool(x, [](float a, float b) { return a + b; });
  }
  float largest(float x) const {
    return pool(x, [](float a, float b) { return fmaxf(a, b); });
  }
};

constexpr int team_size(int lines, int length) {
  int size = 1;
  while (size < smaller(WARP, length) && 2 * size * lines <= THREADS) size *= 2;
  return size;
}

// Calls task(team, line) for the first `count` of LINES lines. A team with no line is called too,
// since a whole warp must take part in an exchange.
template <int LINES, int LENGTH, class Task>
void in_teams(int count, Task task) {
  constexpr int SIZE = team_size(LINES, LENGTH);
#pragma unroll 1
  for (int first = 0; first < LINES; first += THREADS / SIZE) {
    int line = first + threadIdx.x / SIZE;
    task(Team<SIZE, LENGTH>{line < count}, smaller(line, LINES - 1));
  }
}

// A thread's share of some matrices: `rounds` patches, of these sides.
struct Patches {
  int height, width, rounds;

  constexpr int cost() const { return rounds * (4 * (height + width) + height * width); }
};

// A product of two numbers costs a quarter of what reading one does, so large patches are best, as
// long as they leave few threads idle.
constexpr Patches cheapest_patches(int count, int lines, int columns) {
  Patches best = {1, 1, divide_up(count * lines * columns, THREADS)};
  for (int height = 1; height <= 6; height++) {
    for (int width = 1; width <= 6; width++) {
      int patches = count * divide_up(lines, height) * divide_up(columns, width);
      Patches other = {height, width, divide_up(patches, THREADS)};
      if (other.cost() < best.cost()) best = other;
    }
  }
  return best;
}

// COUNT matrices that start at zero, and are spread over the registers of the block.
template <int COUNT, int LINES, int COLUMNS>
class Products {
 public:
  // matrix[n][line, column] += Σ_k left(n, line, k) · right(n, column, k)
  template <int LENGTH, class Left, class Right>
  void add(Left left, Right right) {
    for_patches([&](auto& sums, int n, int top, int side) {
#pragma unroll 4
      for (int k = 0; k < LENGTH; k++) {
        float a[HEIGHT], b[WIDTH];
        EACH(y, HEIGHT) a[y] = left(n, within<LINES, HEIGHT>(top + y * DOWN), k);
        EACH(x, WIDTH) b[x] = right(n, within<COLUMNS, WIDTH>(side + x * ACROSS), k);
        EACH(y, HEIGHT) EACH(x, WIDTH) sums[y][x] += a[y] * b[x];
      }
    });
  }

  // Calls use(n, line, column, sum) once for each entry, always in the same thread.
  template <class Use>
  void finish(Use use) {
    for_patches([&](auto& sums, int n, int top, int side) {
      EACH(y, HEIGHT) EACH(x, WIDTH) {
        int line = top + y * DOWN, column = side + x * ACROSS;
        if (line < LINES && column < COLUMNS) use(n, line, column, sums[y][x]);
      }
    });
  }

 private:
  static constexpr Patches PATCHES = cheapest_patches(COUNT, LINES, COLUMNS);
  static constexpr int HEIGHT = PATCHES.height, WIDTH = PATCHES.width, ROUNDS = PATCHES.rounds;
  // Patches are interleaved, so that neighbouring threads have neighbouring columns.
  static constexpr int DOWN = divide_up(LINES, HEIGHT), ACROSS = divide_up(COLUMNS, WIDTH);

  template <int SIDE, int PATCH>
  static int within(int place) {
    return SIDE % PATCH ? smaller(place, SIDE - 1) : place;
  }

  template <class Task>
  void for_patches(Task task) {
    EACH(round, ROUNDS) {
      int patch = round * THREADS + threadIdx.x, n = patch / (DOWN * ACROSS);
      if (n < COUNT) task(sums_[round], n, patch / ACROSS % DOWN, patch % ACROSS);
    }
  }

  float sums_[ROUNDS][HEIGHT][WIDTH] = {};
};
