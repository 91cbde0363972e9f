// Vectors as wide as the processor's, in the notation that GCC and Clang share.
// One of FLOAT32, BFLOAT16 and FLOAT16 is defined, and says what tensors hold.

#include <stdint.h>

// A tile of TILE_ROWS by VECTORS sums stays in registers. Loads count as much as products, since a
// cloud's core runs two threads, and each gets half of its instructions.
#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 4, TILE_ROWS = 6 };
#elif defined(__AVX2__) && defined(ANY_TILE_WIDTH)
enum { LANES = 8, VECTORS = 3, TILE_ROWS = 4 };  // one load fewer
#elif defined(__AVX2__)
enum { LANES = 8, VECTORS = 2, TILE_ROWS = 6 };
#else
enum { LANES = 4, VECTORS = 4, TILE_ROWS = 6 };
#endif
enum { TILE = VECTORS * LANES };

static const float LOG2_E = 1.44269504f;

#define INLINE static inline __attribute__((always_inline))
#define ALIGNED __attribute__((aligned(64)))
#define UNROLL _Pragma("GCC unroll 16")
#define VECTOR_OF(type) type __attribute__((vector_size(LANES * sizeof(type)), aligned(sizeof(type)), may_alias))
#define AT(floats) ((vector *)(floats))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
// Or the compiler keeps an index for each read of an unrolled loop, and runs out of registers.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))
#define SIMD _Pragma("omp simd")

typedef VECTOR_OF(float) vector;
typedef VECTOR_OF(int32_t) integers;

#if defined(BFLOAT16)
typedef uint16_t element;
typedef VECTOR_OF(element) elements;
typedef VECTOR_OF(uint32_t) words;
INLINE float widen(element x) { return (union { uint32_t bits; float value; }){(uint32_t)x << 16}.value; }
INLINE vector load(const element *at) { return (vector)(__builtin_convertvector(*(const elements *)at, words) << 16); }
#elif defined(FLOAT16)
// By its bits, because compilers convert half-precision vectors one lane at a time.
typedef uint16_t element;
typedef VECTOR_OF(element) elements;
typedef VECTOR_OF(uint32_t) words;
INLINE vector from_bits(words bits) {
    words magnitude = (bits & 0x7fff) << 13, not_finite = (words)(magnitude >= 0x0f800000) & 0x7f800000;
    return (vector)((words)((vector)magnitude * 0x1p112f) | not_finite | (bits & 0x8000) << 16);
}
INLINE float widen(element x) { return from_bits((words){x})[0]; }
INLINE vector load(const element *at) { return from_bits(__builtin_convertvector(*(const elements *)at, words)); }
#else
typedef float element;
INLINE float widen(element x) { return x; }
INLINE vector load(const element *at) { return *(const vector *)at; }
#endif

INLINE vector splat(float x) { return x - (vector){0}; }

// A tile leaves AVX2 one spare register. Left to itself, GCC reorders these and spills the sums.
INLINE vector multiply_add(vector a, vector b, vector sum) {
#if defined(__AVX2__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

// Adds to a tile the product of one column of its input rows and a row of vectors.
INLINE void accumulate(int rows, int vectors, vector sums[][VECTORS], const float **inputs, int column,
                       const vector *row) {
    UNROLL for (int r = 0; r < rows; r++) {
        vector input = splat(inputs[r][column]);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = multiply_add(input, row[v], sums[r][v]);
    }
}

// The same for a row that is in memory.
INLINE void accumulate_from(int rows, int vectors, vector sums[][VECTORS], const float **inputs, int column,
                            const element *row) {
    vector loaded[VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) loaded[v] = load(row + v * LANES);
    accumulate(rows, vectors, sums, inputs, column, loaded);
}

INLINE void advance(int rows, const float **inputs, int columns) {
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] += columns;
        OPAQUE(inputs[r]);
    }
}

INLINE vector choose(integers condition, vector yes, vector no) {
    return (vector)((condition & (integers)yes) | (~condition & (integers)no));
}

INLINE vector larger(vector a, vector b) {
#if defined(__AVX2__)
    __asm__("vmaxps %1, %0, %0" : "+v"(a) : "v"(b));
    return a;
#else
    return choose(a > b, a, b);
#endif
}

INLINE float sum_of_lanes(vector x) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

// 2^x, for x <= 126, within 3e-7. It is 0 below 2^-100, since denormals are slow, and keeps NaN.
INLINE vector small_power_of_two(vector x) {
    const float rounding = 12582912 + 127;  // leaves the nearest integer's exponent in the low bits
    vector shifted = x + rounding, f = x - (shifted - rounding);
    vector series = 0.0555073377f + f * (0.00967151753f + f * 0.00132647352f);
    series = 1 + f * (0.693146978f + f * (0.24022242f + f * series));
    return (vector)(~(x < -100) & (integers)(series * (vector)((integers)shifted << 23)));
}

INLINE vector power_of_two(vector x) { return small_power_of_two(choose(x > 126, splat(126), x)); }
