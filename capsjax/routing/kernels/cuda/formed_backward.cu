// Spends the gradient of the votes of formed.cu on their poses and their transforms.
//
// One child's votes are a matrix, with a line for each row of each pose and a column for each (j,
// f). A block has a FEW children, one of the LINE_PARTS and one of the COLUMN_PARTS. It makes that
// matrix's gradient a square at a time, in shared memory, and multiplies it both ways. The caller
// adds d_u over the parts of the columns, and d_w over those of the lines. With CHILDREN_LAST, d_w
// is [J][F][D][I], as a dense layer keeps its transforms.
#include "layer.h"

constexpr int R = POSE_ROWS, D = CHILD_DIM / R, F = E / R;
constexpr int LINES = ROWS * R, COLUMNS = J * F;

// One of PARTS runs of whole squares.
template <int LENGTH, int PARTS>
struct Span {
  static constexpr int SIZE = divide_up(divide_up(LENGTH, SQUARE), PARTS) * SQUARE;
  int part, first = part * SIZE, end = smaller(first + SIZE, LENGTH);
};

__shared__ Tile<FEW, SQUARE, D> poses;
__shared__ Tile<FEW, D, SQUARE> transforms;
__shared__ Tile<FEW, SQUARE, SQUARE> d_votes;

inline void backward(In u, In w, VoteGradient gradient, Out d_u, Out d_w) {
  int block = blockIdx.x, first_child = block / (LINE_PARTS * COLUMN_PARTS) * FEW;
  Span<LINES, LINE_PARTS> lines{block / COLUMN_PARTS % LINE_PARTS};
  Span<COLUMNS, COLUMN_PARTS> columns{block % COLUMN_PARTS};
  d_u += columns.part * (LINES * I * D), d_w += lines.part * (I * D * COLUMNS);

  // Past an edge, a read repeats what lies at the edge, and the votes' gradient is zero.
  auto child = [=](int n) { return smaller(first_child + n, I - 1); };
  auto in_u = [=](int n, int line, int d) {
    line = smaller(line, LINES - 1);
    return ((line / R * I + child(n)) * R + line % R) * D + d;
  };
  auto in_w = [=](int n, int d, int column) {
    return (child(n) * D + d) * COLUMNS + smaller(column, COLUMNS - 1);
  };

  // A run of columns, which belong to one parent and so share their weights.
  constexpr int RUN = F % 4 ? 2 - F % 2 : 4;
  auto form = [&](int top, int left, int y, int x) {
    int line = top + y, column = left + x, row = line / R, j = column / F;
    float sum[FEW][RUN] = {}, vote[FEW][RUN] = {}, offset[RUN], slope[RUN] = {};
    if (line < LINES && column < COLUMNS) {
      int entry = (row * J + j) * E + line % R * F + column % F;
#pragma unroll 4
      for (int d = 0; d < (SLOPES ? D : 0); d++) {
        EACH(n, FEW) EACH(k, RUN) vote[n][k] += poses[n][y][d] * transforms[n][d][x + k];
      }
      read(gradient.common + entry, offset);
      EACH(n, FEW) EACH(k, RUN) sum[n][k] = offset[k];
#pragma unroll 5
      for (int t = 0; t < TERMS; t++) {
        read(gradient.offsets[t] + entry, offset);
        if (t < SLOPES) read(gradient.slopes[t] + entry, slope);
        EACH(n, FEW) {
          float weight = gradient.weights[t][(row * I + child(n)) * J + j];
          EACH(k, RUN)
          sum[n][k] += weight * (t < SLOPES ? offset[k] + slope[k] * vote[n][k] : offset[k]);
        }
      }
    }
    EACH(n, FEW) EACH(k, RUN) d_votes[n][y][x + k] = sum[n][k];
  };

#pragma unroll 1
  for (int left = columns.first; left < columns.end; left += SQUARE) {
    share_out<FEW * D, SQUARE>(
        [&](int k, int x) { transforms[k / D][k % D][x] = w[in_w(k / D, k % D, left + x)]; });
    Products<FEW, D, SQUARE> d_transforms;
#pragma unroll 1
    for (int top = lines.first; top < lines.end; top += SQUARE) {
      share_out<SQUARE, FEW * D>(
          [&](int y, int k) { poses[k / D][y][k % D] = u[in_u(k / D, top + y, k % D)]; });
      if (SLOPES) __syncthreads();
#pragma unroll 1
      for (int n = threadIdx.x * RUN; n < SQUARE * SQUARE; n += THREADS * RUN) {
        form(top, left, n / SQUARE, n % SQUARE);
      }
      __syncthreads();
      d_transforms.add<SQUARE>([&](int n, int d, int y) { return poses[n][y][d]; },
                               [&](int n, int x, int y) { return d_votes[n][y][x]; });
      Products<FEW, SQUARE, D> d_poses;
      d_poses.add<SQUARE>([&](int n, int y, int x) { return d_votes[n][y][x]; },
                          [&](int n, int d, int x) { return transforms[n][d][x]; });
      d_poses.finish([&](int n, int y, int d, float sum) {
        if (first_child + n >= I || top + y >= LINES) return;
        float& so_far = d_u[in_u(n, top + y, d)];
        so_far = left == columns.first ? sum : so_far + sum;
      });
      __syncthreads();
    }
    d_transforms.finish([](int n, int d, int x, float sum) { transforms[n][d][x] = sum; });
    __syncthreads();
    share_out<D * SQUARE, FEW>([&](int k, int n) {
      int d = k / SQUARE, column = left + k % SQUARE, i = first_child + n;
      int place = CHILDREN_LAST ? (column * D + d) * I + i : in_w(n, d, column);
      if (i < I && column < COLUMNS) d_w[place] = transforms[n][d][k % SQUARE];
    });
    __syncthreads();
  }
}
