// A linear layer in float32, over weights that are packed as [panels, inputs, TILE].
//
// A panel is read from memory once, and then from the cache for each tile of rows. With the few
// rows of a decoding step that first read would take as long as the arithmetic, so the next panel
// is fetched while this one is in use.

#include "vectors.h"

enum { DEPTH = 768, BAND = 16 * TILE_ROWS };  // inputs and rows that are taken at once
enum { STEP = 4, LINE = 64, FETCHED = VECTORS };  // a turn of the loop takes inputs, and fetches lines

int panel_width(void) { return TILE; }

typedef struct {
    const float *inputs;
    const element *weights;
    const char *upcoming;
    int64_t input_stride, output_stride, depth, fetch_step;
} Product;

INLINE void multiply(int rows, Product *product, const float *start, int64_t start_stride, float *output) {
    const float *inputs = product->inputs, *end = inputs + product->depth;
    const element *weights = product->weights;
    const char *upcoming = product->upcoming;
    int64_t stride = product->input_stride, step = product->fetch_step;
    vector sums[TILE_ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = AT(start + r * start_stride)[v];
    for (; inputs + STEP <= end; inputs += STEP, weights += STEP * TILE, upcoming += step) {
        OPAQUE(inputs);
        UNROLL for (int line = 0; line < FETCHED; line++) __builtin_prefetch(upcoming + line * LINE, 0, 2);
        UNROLL for (int k = 0; k < STEP; k++) accumulate(rows, VECTORS, sums, inputs + k, stride, weights + k * TILE);
    }
    for (; inputs < end; inputs++, weights += TILE) accumulate(rows, VECTORS, sums, inputs, stride, weights);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) AT(output + r * product->output_stride)[v] = sums[r][v];
    product->inputs += rows * stride;
    product->upcoming = upcoming;
}

// `bias` and the rows of `output` are padded to whole panels.
void linear(const float *inputs, const element *weights, const float *bias, float *output,
            int64_t rows, int64_t width, int64_t panels, int threads) {
    int64_t bands = (rows + BAND - 1) / BAND, stride = panels * TILE;
    int64_t band = ((rows + bands - 1) / bands + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
#pragma omp parallel for num_threads(threads) schedule(guided)
    for (int64_t task = 0; task < bands * panels; task++) {
        int64_t panel = task % panels, first = task / panels * band, count = MIN(band, rows - first);
        for (int64_t k = 0; k < width && count > 0; k += DEPTH) {
            Product product = {inputs + first * width + k, weights + (panel * width + k) * TILE};
            product.input_stride = width, product.output_stride = stride, product.depth = MIN(DEPTH, width - k);
            product.upcoming = (const char *)(product.weights + product.depth * TILE);
            product.fetch_step = MIN(STEP * TILE * sizeof(element) * TILE_ROWS / count + 1, FETCHED * LINE);
            for (int64_t row = 0, taken; row < count; row += taken) {
                float *tile = output + (first + row) * stride + panel * TILE;
                const float *start = k ? tile : bias + panel * TILE;
                int64_t left = count - row, step = k ? stride : 0;
                // Fewer than four rows can't keep the multipliers busy, so 8 is 4 + 4, not 6 + 2.
                if (left >= TILE_ROWS && left != 8) multiply(taken = TILE_ROWS, &product, start, step, tile);
                else if (left >= 4) multiply(taken = 4, &product, start, step, tile);
                else if (left >= 2) multiply(taken = 2, &product, start, step, tile);
                else multiply(taken = 1, &product, start, step, tile);
            }
        }
    }
}
