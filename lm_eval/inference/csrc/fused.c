// The element-wise steps of a Llama layer in float32, each in one pass over its rows.

#include <math.h>

#include "vectors.h"

// Starting the threads costs about as much as this many values.
#define EACH_ROW _Pragma("omp parallel for num_threads(threads) if (rows * width > 32768)") \
    for (int64_t row = 0; row < rows; row++)

// Every width is a multiple of 16.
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
