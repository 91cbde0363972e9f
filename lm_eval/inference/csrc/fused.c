// The element-wise steps of a Llama layer in float32, and the softmax after it.

#include <math.h>

#include "vectors.h"

// Starting the threads costs about as much as this many values.
#define EACH_ROW _Pragma("omp parallel for num_threads(threads) if (rows * width > 32768)") \
    for (int64_t row = 0; row < rows; row++)

// In the steps of a layer, every width is a multiple of 16.
void rms_norm(const float *inputs, const float *weight, float *output, int64_t rows, int64_t width,
              float epsilon, int threads) {
    EACH_ROW {
        const float *x = inputs + row * width;
        vector squares = {0};
        for (int i = 0; i < width; i += LANES) squares += *AT(x + i) * *AT(x + i);
        float scale = 1 / sqrtf(sum_of_lanes(squares) / width + epsilon);
        for (int i = 0; i < width; i += LANES) *AT(output + row * width + i) = *AT(weight + i) * (*AT(x + i) * scale);
    }
}

// gates = silu(gates) * values
void gate(float *gates, const float *values, int64_t rows, int64_t width, int threads) {
    EACH_ROW for (int64_t i = row * width; i < (row + 1) * width; i += LANES)
        *AT(gates + i) = *AT(gates + i) / (1 + power_of_two(*AT(gates + i) * -LOG2_E)) * *AT(values + i);
}

// Turns each head of a row in place. A head's halves, of `half` values, are the two coordinates.
void rotate(float *states, const float *cos, const float *sin, int64_t rows, int64_t width, int64_t half,
            int threads) {
    EACH_ROW for (float *head = states + row * width; head < states + (row + 1) * width; head += 2 * half)
        for (int i = 0; i < half; i += LANES) {
            const float *c = cos + row * 2 * half + i, *s = sin + row * 2 * half + i;
            vector x = *AT(head + i), y = *AT(head + half + i);
            *AT(head + i) = x * *AT(c) - y * *AT(s);
            *AT(head + half + i) = y * *AT(c + half) + x * *AT(s + half);
        }
}

enum { BLOCK = 512 };  // values that are searched for the maximum at once

// For each row of any width: where its first maximum is, and the log of the sum of exp(x - maximum).
// It sums lane by lane in float32, as PyTorch does. A more exact sum would differ by 2e-5 a token.
void log_totals(const float *logits, int64_t *best, float *totals, int64_t rows, int64_t width, int threads) {
    EACH_ROW {
        const float *x = logits + row * width;
        int64_t whole = width / LANES * LANES, first = whole;
        vector highest = splat(-INFINITY);
        for (int64_t i = 0; i < whole; i += LANES) highest = larger(highest, *AT(x + i));
        float top = -INFINITY;
        for (int lane = 0; lane < LANES; lane++) top = fmaxf(top, highest[lane]);
        for (int64_t i = whole; i < width; i++) top = fmaxf(top, x[i]);
        vector sums = {0};
        for (int64_t start = 0; start < whole; start += BLOCK) {
            vector in_block = {0};
            for (int64_t i = start; i < MIN(start + BLOCK, whole); i += LANES) {
                vector weights = small_power_of_two((*AT(x + i) - top) * LOG2_E);
                sums += weights, in_block += weights;
            }
            if (first > start && !(sum_of_lanes(in_block) < 1)) first = start;  // the maximum alone adds 1
        }
        float total = sum_of_lanes(sums);
        for (int64_t i = whole; i < width; i++) total += expf(x[i] - top);
        while (first < width - 1 && x[first] != top) first++;
        best[row] = first, totals[row] = logf(total);
    }
}
