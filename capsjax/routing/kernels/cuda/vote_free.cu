// Routing on convolutional votes, which are never formed: vote[i,j] = Σ_tap w[tap][j]ᵀ · u[tap][i].
//
// All children share w. So a parent's pose is pulled back through it once, and then meets each
// child; and the children are mixed first, and then go through it once. The map u is
// [MAP_ROWS][I][D], and w is [TAPS][D][J][E]. A block takes BLOCK_ROWS rows through the window in
// steps, each of which covers STEP of one tap's D entries.
#include "layer.h"

constexpr int D = CHILD_DIM, STEPS_OF_A_TAP = D / STEP, STEPS = TAPS * STEPS_OF_A_TAP;

// Along one axis, tap t of position p reads the map at (p · stride + t − before) / dilation.
struct Axis {
  int extent, stops, size, stride, before, dilation;
};

// Goes from a row to the row that a tap links it with, or to −1: towards the map, or back.
template <bool TOWARDS_THE_MAP>
int linked(int row, int tap) {
  constexpr Axis LAST_FIRST[] = AXES;
  if (row >= (TOWARDS_THE_MAP ? ROWS : MAP_ROWS)) return -1;
  int other = 0, span = 1;
  EACH(n, int(sizeof(LAST_FIRST) / sizeof(Axis))) {
    Axis x = LAST_FIRST[n];
    int from = TOWARDS_THE_MAP ? x.stops : x.extent, to = TOWARDS_THE_MAP ? x.extent : x.stops;
    int shift = tap % x.size - x.before, gap = TOWARDS_THE_MAP ? x.dilation : x.stride;
    int place = TOWARDS_THE_MAP ? row % from * x.stride + shift : row % from * x.dilation - shift;
    if (place < 0 || place % gap || place / gap >= to) return -1;
    other += place / gap * span;
    span *= to, row /= from, tap /= x.size;
  }
  return other + row * span;
}

// A block's shared memory. A function that takes a `row` gets, for each of the block's rows, which
// of all rows it is, or −1.
struct Tiles {
  Tile<BLOCK_ROWS, I, STEP> children;
  Tile<STEP, J, E> transforms;
  Tile<BLOCK_ROWS, J, E> poses;
  Tile<BLOCK_ROWS, I, J> weights;
  Tile<BLOCK_ROWS, J, STEP> middle;  // Poses that are pulled back, or children that are mixed.

  void fetch_children(In u, int first_row, int step) {
    fetch<STEP, D>(children, [=](int r) {
      int source = linked<true>(first_row + r, step / STEPS_OF_A_TAP);
      return source < 0 ? nullptr : u + source * I * D + step % STEPS_OF_A_TAP * STEP;
    });
  }

  void fetch_transforms(In w, int step) {
    fetch<E>(transforms, [=](int d) { return w + (step * STEP + d) * J * E; });
  }

  template <class Row>
  void fetch_poses(In all, Row row) {
    fetch<E>(poses, [=](int r) { return row(r) < 0 ? nullptr : all + row(r) * J * E; });
  }

  template <class Row>
  void fetch_weights(In all, Row row) {
    fetch<J>(weights, [=](int r) { return row(r) < 0 ? nullptr : all + row(r) * I * J; });
  }

  void equal_weights() {
    share_out<BLOCK_ROWS * I, J>([&](int n, int j) { weights[n / I][n % I][j] = 1; });
  }

  // Term number TERMS is the common one.
  template <class Row>
  void fetch_term(const VoteGradient& gradient, int t, Row row) {
    fetch_poses(t < TERMS ? gradient.offsets[t] : gradient.common, row);
    t < TERMS ? fetch_weights(gradient.weights[t], row) : equal_weights();
  }

  // Each of the next two waits for what has been fetched, and then for its own result.

  // middle[j] = w[j] · poses[j]
  void pull_back() {
    __syncthreads();
    Products<J, BLOCK_ROWS, STEP> pulled;
    pulled.add<E>([&](int j, int r, int e) { return poses[r][j][e]; },
                  [&](int j, int d, int e) { return transforms[d][j][e]; });
    pulled.finish([&](int j, int r, int d, float sum) { middle[r][j][d] = sum; });
    __syncthreads();
  }

  // middle[j] = Σ_i weights[i,j] · u[i]
  void mix() {
    __syncthreads();
    Products<BLOCK_ROWS, J, STEP> mixed;
    mixed.add<I>([&](int r, int j, int i) { return weights[r][i][j]; },
                 [&](int r, int d, int i) { return children[r][i][d]; });
    mixed.finish([&](int r, int j, int d, float sum) { middle[r][j][d] = sum; });
    __syncthreads();
  }
};

__shared__ Tiles tiles;

struct RowsFrom {
  int first = blockIdx.x * BLOCK_ROWS;

  int operator()(int r) const { return first + r < ROWS ? first + r : -1; }
};

// weights[i] = change(⟨vote[i,j], poses[j]⟩), in the tiles and in `out`.
template <class Change>
void weigh(In u, In w, In poses, Change change, Out out) {
  RowsFrom rows;
  tiles.fetch_poses(poses, rows);
  Products<BLOCK_ROWS, I, J> logits;
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    tiles.fetch_children(u, rows.first, step), tiles.fetch_transforms(w, step);
    tiles.pull_back();
    logits.add<STEP>([](int r, int i, int d) { return tiles.children[r][i][d]; },
                     [](int r, int j, int d) { return tiles.middle[r][j][d]; });
    __syncthreads();
  }
  logits.finish([](int r, int i, int j, float sum) { tiles.weights[r][i][j] = sum; });
  __syncthreads();
  int count = smaller(BLOCK_ROWS, ROWS - rows.first) * I;
  in_teams<BLOCK_ROWS * I, J>(count, [&](auto team, int n) {
    change(team, rows.first * I + n, tiles.weights[n / I][n % I]);
  });
  __syncthreads();
  share_out<BLOCK_ROWS * I, J>([&](int n, int j) {
    if (n < count) out[(rows.first * I + n) * J + j] = tiles.weights[n / I][n % I][j];
  });
}

// sums[j] = Σ_i weights[i,j] · vote[i,j], with the weights in the tiles.
inline void add_votes(In u, In w, Out sums) {
  RowsFrom rows;
  Products<J, BLOCK_ROWS, E> total;
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    tiles.fetch_children(u, rows.first, step), tiles.fetch_transforms(w, step);
    tiles.mix();
    total.add<STEP>([](int j, int r, int d) { return tiles.middle[r][j][d]; },
                    [](int j, int e, int d) { return tiles.transforms[d][j][e]; });
    __syncthreads();
  }
  total.finish([&](int j, int r, int e, float sum) {
    if (rows(r) >= 0) sums[(rows(r) * J + j) * E + e] = sum;
  });
}

inline void total(In u, In w, Out sums) {
  tiles.equal_weights();
  add_votes(u, w, sums);
}

inline void combine(In u, In w, In weights, Out sums) {
  tiles.fetch_weights(weights, RowsFrom{});
  add_votes(u, w, sums);
}

inline void agreement(In u, In w, In poses, Out logits) { weigh(u, w, poses, Unchanged{}, logits); }

template <class Change>
void sweep(In u, In w, In poses, Change change, Out weights, Out sums) {
  weigh(u, w, poses, change, weights);
  add_votes(u, w, sums);
}

#include "passes.h"

// A block has some rows of the map, and one step of their entries. It gathers from the rows that
// read them, so that no sum crosses blocks.
inline void map_backward(In, In w, VoteGradient gradient, Out d_u) {
  int first = blockIdx.x / STEPS_OF_A_TAP * BLOCK_ROWS, step = blockIdx.x % STEPS_OF_A_TAP;
  Products<BLOCK_ROWS, I, STEP> total;
#pragma unroll 1
  for (int tap = 0; tap < TAPS; tap++) {
    tiles.fetch_transforms(w, tap * STEPS_OF_A_TAP + step);
#pragma unroll 1
    for (int t = 0; t <= TERMS; t++) {
      tiles.fetch_term(gradient, t, [=](int r) { return linked<false>(first + r, tap); });
      tiles.pull_back();
      total.add<J>([](int r, int i, int j) { return tiles.weights[r][i][j]; },
                   [](int r, int d, int j) { return tiles.middle[r][j][d]; });
      __syncthreads();
    }
  }
  total.finish([&](int r, int i, int d, float sum) {
    if (first + r < MAP_ROWS) d_u[((first + r) * I + i) * D + step * STEP + d] = sum;
  });
}

// A block has one step of the transforms, and one of the PARTS of the rows, which the caller adds.
inline void transforms_backward(In u, In, VoteGradient gradient, Out d_w) {
  int part = blockIdx.x / STEPS, step = blockIdx.x % STEPS;
  Products<J, STEP, E> total;
#pragma unroll 1
  for (int first = part * BLOCK_ROWS; first < ROWS; first += PARTS * BLOCK_ROWS) {
    tiles.fetch_children(u, first, step);
#pragma unroll 1
    for (int t = 0; t <= TERMS; t++) {
      tiles.fetch_term(gradient, t, RowsFrom{first});
      tiles.mix();
      total.add<BLOCK_ROWS>([](int j, int d, int r) { return tiles.middle[r][j][d]; },
                            [](int j, int e, int r) { return tiles.poses[r][j][e]; });
      __syncthreads();
    }
  }
  total.finish([&](int j, int d, int e, float sum) {
    d_w[(((part * STEPS + step) * STEP + d) * J + j) * E + e] = sum;
  });
}
