// Arithmetic on vectors of LANES numbers, in the vector types that GCC and Clang share.
#pragma once

#include <initializer_list>
#include <utility>

constexpr int L = LANES;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int REGISTERS = 32;
#else
constexpr int REGISTERS = 16;
#endif

// A buffer may come from NumPy, and so need not start on a vector's boundary.
typedef float Lanes __attribute__((vector_size(4 * L), aligned(4)));
typedef int Integers __attribute__((vector_size(4 * L), aligned(4)));

#define UNROLLED _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")  // Where unrolling would only take longer to compile.

// An array of vectors with these sides, which is indexed like a C array.
template <long N, long... Rest>
struct Table {
  Table<Rest...> items[N];
  Table<Rest...>& operator[](long n) { return items[n]; }
  const Table<Rest...>& operator[](long n) const { return items[n]; }
};

template <long N>
struct Table<N> {
  Lanes items[N];
  // No `operator[]`: Clang takes a reference to a vector to be aligned, whatever its type says.
  operator Lanes*() { return items; }
  operator const Lanes*() const { return items; }
};

template <class T>
void clear(T& x) {
  __builtin_memset(&x, 0, sizeof x);
}

template <class T>
void prefetch(const T* x) {
  for (unsigned n = 0; n < sizeof *x; n += 64) __builtin_prefetch((const char*)x + n);
}

constexpr long smaller(long a, long b) { return a < b ? a : b; }
constexpr long divide_up(long a, long b) { return (a + b - 1) / b; }

inline Lanes all(float x) { return x - Lanes{}; }
inline Lanes added(Lanes a, Lanes b) { return a + b; }
inline Lanes larger(Lanes a, Lanes b) { return a > b ? a : b; }

inline Lanes load(const float* from) {
  Lanes x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

inline void store(Lanes x, float* to) { __builtin_memcpy(to, &x, sizeof x); }

// The first `count` numbers, or all lanes if there are more. The other lanes hold zeros.
inline Lanes load_some(const float* from, long count) {
  if (count >= L) return load(from);
  Lanes x = {};
#if defined(__AVX512F__) && LANES == 16
  x = __builtin_ia32_loadups512_mask(from, x, count > 0 ? (1 << count) - 1 : 0);
#else
  if (count > 0) __builtin_memcpy(&x, from, count * sizeof(float));
#endif
  return x;
}

inline void store_some(Lanes x, float* to, long count) {
  if (count >= L) return store(x, to);
#if defined(__AVX512F__) && LANES == 16
  __builtin_ia32_storeups512_mask(to, x, count > 0 ? (1 << count) - 1 : 0);
#else
  if (count > 0) __builtin_memcpy(to, &x, count * sizeof(float));
#endif
}

inline Lanes square_root(Lanes x) {
  Lanes root;
  for (int n = 0; n < L; n++) root[n] = __builtin_sqrtf(x[n]);
  return root;
}

// For x <= 0, to within 2e-7 of its value. With x = n log 2 + r, it is 2^n times a series in r.
inline Lanes exponential(Lanes x) {
  constexpr float ROUNDER = 3 << 22;  // Adding it leaves the nearest whole number in the low bits.
  constexpr float LOG2_COARSE = 0.693145751953125f, LOG2_REST = 1.42860682e-6f;
  Lanes rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
  Lanes r = x - n * LOG2_COARSE - n * LOG2_REST;
  Lanes series = all(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) series = series * r + term;
  Lanes power = (Lanes)((((Integers)rounded + 127) & 255) << 23);
  return x < -87 ? Lanes{} : series * power;  // A NaN stays one.
}

// Two running sums, so that an addition need not wait for the one before it.
template <long N>
Lanes dot(const Table<N>& a, const Table<N>& b) {
  Lanes sums[2] = {};
  UNROLLED for (int n = 0; n < N; n++) sums[n % 2] += a[n] * b[n];
  return sums[0] + sums[1];
}

// Moving numbers between lanes.

template <int... Index>
Lanes pick(Lanes a, Lanes b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Index...);
#else
  return __builtin_shuffle(a, b, Integers{Index...});
#endif
}

// In runs of RUN lanes, the odd runs of a change places with the even runs of b.
template <int RUN, int... Lane>
void exchange(Lanes* a, Lanes* b, std::integer_sequence<int, Lane...>) {
  Lanes first = *a, second = *b;
  *a = pick<(Lane & RUN ? L + Lane - RUN : Lane)...>(first, second);
  *b = pick<(Lane & RUN ? L + Lane : Lane + RUN)...>(first, second);
}

template <int RUN>
void exchange(Lanes* a, Lanes* b) {
  exchange<RUN>(a, b, std::make_integer_sequence<int, L>());
}

template <int RUN = L / 2>
void transpose(Table<L>& square) {
  UNROLLED for (int n = 0; n < L; n++) {
    if (!(n & RUN)) exchange<RUN>(square + n, square + n + RUN);
  }
  if constexpr (RUN > 1) transpose<RUN / 2>(square);
}

// Joins the lanes within each run of `count`, a power of two, and gives all of them the result.
template <int RUN = L / 2, class Join>
Lanes across_lanes(Lanes x, Join join, int count = L) {
  if (RUN < count) {
    Lanes other = x;
    exchange<RUN>(&x, &other);
    x = join(x, other);
  }
  if constexpr (RUN > 1) return across_lanes<RUN / 2>(x, join, count);
  return x;
}

// Lane n of the result is the sum of all lanes of square[n].
template <int RUN = L / 2>
Lanes lane_sums(Table<L>& square) {
  UNROLLED for (int n = 0; n < RUN; n++) {
    exchange<RUN>(square + n, square + n + RUN);
    square[n] += square[n + RUN];
  }
  if constexpr (RUN > 1) return lane_sums<RUN / 2>(square);
  return square[0];
}

// totals[n] += the sum of all lanes of x[n]
template <long N>
void add_lane_sums(const Table<N>& x, float* totals) {
  for (int start = 0; start < N; start += L) {
    Table<L> square;
    UNROLLED for (int n = 0; n < L; n++) square[n] = start + n < N ? x[start + n] : Lanes{};
    Lanes sums = lane_sums(square);
    if (start + L <= N) {
      store(load(totals + start) + sums, totals + start);
    } else {
      for (int n = 0; n < N % L; n++) totals[start + n] += sums[n];
    }
  }
}

// Sums of products, in registers.

// The sums [first_m + m][first_n + n] for m < M and n < N.
template <int M, int N>
struct Sums {
  int first_m, first_n;
  Lanes sums[M][N] = {};

  template <class Term>
  void add(Term term) {
    UNROLLED for (int n = 0; n < N; n++) {
      UNROLLED for (int m = 0; m < M; m++) sums[m][n] += term(first_m + m, first_n + n);
    }
  }

  template <class Use>
  void finish(Use use) {
    UNROLLED for (int m = 0; m < M; m++) {
      UNROLLED for (int n = 0; n < N; n++) use(first_m + m, first_n + n, sums[m][n]);
    }
  }
};

// The size of the parts, when `size` is cut evenly into parts of at most `most`.
constexpr int part_of(int size, int most) { return divide_up(size, divide_up(size, most)); }

// Hands `body` the entries of an M × N table of sums, as many at a time as the registers hold.
// A factor that depends on m alone or on n alone is then loaded once for several products.
template <int M, int N, class Body>
void in_registers(Body body) {
  constexpr int MOST = REGISTERS * 3 / 4;
  static constexpr int ROWS = part_of(M, REGISTERS == 16 ? 3 : N <= 4 ? 6 : 4);
  static constexpr int COLUMNS = part_of(N, MOST / ROWS);
  auto along = [&](auto rows, int m) {
    int n = 0;
    for (; n + COLUMNS <= N; n += COLUMNS) body(Sums<rows.value, COLUMNS>{m, n});
    if constexpr (N % COLUMNS != 0) body(Sums<rows.value, N % COLUMNS>{m, n});
  };
  int m = 0;
  for (; m + ROWS <= M; m += ROWS) along(std::integral_constant<int, ROWS>(), m);
  if constexpr (M % ROWS != 0) along(std::integral_constant<int, M % ROWS>(), m);
}
