// A linear layer in float32, over weights that are packed as [panels, inputs, TILE].
//
// A panel is read from memory once, and then from the cache for each tile of rows. With the few
// rows of a decoding step that first read would take as long as the arithmetic, so the next panel
// is fetched while this one is in use.

#include <string.h>

#define ANY_TILE_WIDTH
#include "vectors.h"

// Rows and inputs that are taken at once. Few rows wait for memory, and fetch better in short steps.
enum { BAND = 96, DEEP = 768, SHALLOW = 288 };
enum { IS_HALF = sizeof(element) < sizeof(float), FEW_ROWS = 3 * TILE_ROWS };
enum { STEP = 8 };  // inputs in one turn of the loop
// The cache lines that a turn fetches. With many tiles of rows, each has little of the panel to fetch.
enum { LINE = 64, FEW_LINES = VECTORS / 2, MANY_LINES = 2 * VECTORS };

int panel_width(void) { return TILE; }

// From `[outputs, width]`. The last panel is filled up with zeros.
void pack(const element *weight, element *panels, int64_t width, int64_t outputs, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t first = 0; first < outputs; first += TILE)
        for (int64_t k = 0; k < width; k++)
            UNROLL for (int i = 0; i < TILE; i++)
                panels[first * width + k * TILE + i] = first + i < outputs ? weight[(first + i) * width + k] : 0;
}

typedef struct {
    const float *inputs;
    const element *weights;
    const float *widened;  // a copy of half-precision weights in float32, or NULL
    const char *upcoming;
    int64_t input_stride, output_stride, depth, fetch_step;
} Product;

INLINE void add_input(int rows, vector sums[][VECTORS], const float **inputs, int k, int is_widened, const char *weights) {
    vector loaded[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++)
        loaded[v] = is_widened ? AT(weights)[k * VECTORS + v] : load((const element *)weights + k * TILE + v * LANES);
    accumulate(rows, VECTORS, sums, inputs, k, loaded);
}

INLINE void multiply(int rows, int lines, int is_widened, Product *product, const float *start, int64_t start_stride,
                     float *output) {
    const float *inputs[TILE_ROWS];
    const char *weights = is_widened ? (const char *)product->widened : (const char *)product->weights;
    int64_t turn = STEP * TILE * (is_widened ? sizeof(float) : sizeof(element));
    const char *upcoming = product->upcoming;
    int64_t left = product->depth, step = product->fetch_step;
    vector sums[TILE_ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        inputs[r] = product->inputs + r * product->input_stride;
        UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = AT(start + r * start_stride)[v];
    }
    for (; left >= STEP; left -= STEP, weights += turn, upcoming += step) {
        UNROLL for (int line = 0; line < lines; line++) __builtin_prefetch(upcoming + line * LINE, 0, 2);
        UNROLL for (int k = 0; k < STEP; k++) add_input(rows, sums, inputs, k, is_widened, weights);
        advance(rows, inputs, STEP);
    }
    for (int k = 0; k < left; k++) add_input(rows, sums, inputs, k, is_widened, weights);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) AT(output + r * product->output_stride)[v] = sums[r][v];
    product->inputs += rows * product->input_stride;
    product->upcoming = upcoming;
}

// Each size is a function of its own, so that its loop has all the registers. It returns its rows.
#define MULTIPLY(name, rows, lines)                                                                  \
    __attribute__((noinline)) static int name(Product *product, const float *start, int64_t stride, \
                                              float *output) {                                      \
        if (IS_HALF && product->widened) multiply(rows, lines, 1, product, start, stride, output);   \
        else multiply(rows, lines, 0, product, start, stride, output);                               \
        return rows;                                                                                 \
    }
MULTIPLY(multiply_one_of_many_tiles, TILE_ROWS, FEW_LINES)
MULTIPLY(multiply_tile, TILE_ROWS, MANY_LINES)
MULTIPLY(multiply_four, 4, MANY_LINES)
MULTIPLY(multiply_three, 3, MANY_LINES)
MULTIPLY(multiply_two, 2, MANY_LINES)
MULTIPLY(multiply_one, 1, MANY_LINES)

static void multiply_rows(Product *product, int64_t count, const float *start, int64_t start_stride, float *output) {
    int is_many = product->fetch_step <= FEW_LINES * LINE + 1;
    for (int64_t row = 0; row < count;) {
        int64_t left = count - row;
        // Two rows can't keep the multipliers busy, so 8 is 4 + 4 and not 6 + 2, and 6 is not 4 + 2.
        int is_whole = left >= TILE_ROWS && left != TILE_ROWS + 2;
        __typeof__(multiply_tile) *next = is_whole                 ? (is_many ? multiply_one_of_many_tiles : multiply_tile)
                                          : left == 6 || left == 3 ? multiply_three
                                          : left >= 4              ? multiply_four
                                          : left == 2              ? multiply_two
                                                                   : multiply_one;
        row += next(product, start + row * start_stride, start_stride, output + row * product->output_stride);
    }
}

static const float *widen_panel(const element *weights, int64_t count, float *buffer) {
    for (int64_t i = 0; i < count; i += TILE)
        UNROLL for (int v = 0; v < VECTORS; v++) AT(buffer + i)[v] = load(weights + i + v * LANES);
    return buffer;
}

static void multiply_panel(const float *inputs, const element *panel, const float *bias, float *output, int64_t count,
                           int64_t width, int64_t outputs, int64_t columns, int64_t depth) {
    float padded[BAND * TILE] ALIGNED, buffer[DEEP * TILE] ALIGNED, *sums = columns < TILE ? padded : output;
    for (int64_t k = 0; k < width; k += depth) {
        Product product = {inputs + k, .input_stride = width, .output_stride = columns < TILE ? TILE : outputs};
        product.depth = MIN(depth, width - k);
        product.weights = panel + k * TILE;
        // Each tile of rows would otherwise widen the same weights again.
        if (IS_HALF && count > FEW_ROWS) product.widened = widen_panel(product.weights, product.depth * TILE, buffer);
        product.upcoming = (const char *)(panel + (k + product.depth) * TILE);
        product.fetch_step = MIN(STEP * TILE * sizeof(element) * TILE_ROWS / count + 1, MANY_LINES * LINE);
        multiply_rows(&product, count, k ? sums : bias, k ? product.output_stride : 0, sums);
    }
    for (int64_t row = 0; columns < TILE && row < count; row++)
        memcpy(output + row * outputs, padded + row * TILE, columns * sizeof(float));
}

// `weights` and `bias` are padded to whole panels.
void linear(const float *inputs, const element *weights, const float *bias, float *output,
            int64_t rows, int64_t width, int64_t outputs, int threads) {
    int64_t bands = (rows + BAND - 1) / BAND, panels = (outputs + TILE - 1) / TILE;
    int64_t band = ((rows + bands - 1) / bands + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    int64_t depth = band > BAND / 2 ? DEEP : SHALLOW, tasks = (rows + band - 1) / band * panels, next = 0;
#pragma omp parallel num_threads(threads)
    for (int64_t task = 0, stop = 0; task < tasks;) {
        // OpenMP's guided schedule starts with a thread's whole share, so all would wait for the slowest.
        int64_t share = (tasks - __atomic_load_n(&next, __ATOMIC_RELAXED)) / (2 * threads);
        share = MAX(share, 1), task = __atomic_fetch_add(&next, share, __ATOMIC_RELAXED);
        for (stop = MIN(task + share, tasks); task < stop; task++) {
            int64_t column = task % panels * TILE, first = task / panels * band;
            multiply_panel(inputs + first * width, weights + column * width, bias + column,
                           output + first * outputs + column, MIN(band, rows - first), width, outputs,
                           MIN(TILE, outputs - column), depth);
        }
    }
}
