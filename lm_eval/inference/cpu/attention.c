// Attention over the pool on a CPU. `reference.py` defines the result, and `pages.py` the lists.
//
// A task is one block of queries and one key head. Neighbouring pages that the same queries see
// form a run, which meets only those queries, so a shared prefix is a matrix product and no
// sequence pays for another's keys. All arithmetic is in float32.

#include <stdlib.h>
#include <string.h>

#include "vectors.h"

enum { PAGE = 16, RUN = 16 * PAGE, UNFILLED = 1 << 30 };
static const float LOWEST = -1e30f;

typedef struct { int32_t page, keys, position, first, stop; } Entry;
typedef struct { const element *data; int64_t token_stride, head_stride; } Rows;

typedef struct {
    element *keys;    // [key heads, pages, key width, PAGE]
    element *values;  // [key heads, pages, PAGE, padded width]
    int64_t key_heads, pages, key_width, value_width, padded_width;
} Pool;

typedef struct {
    Rows query;
    const int64_t *positions;
    const int32_t *bounds;
    const Entry *entries;
    const float *sinks;
    float *output;  // [tokens, heads, value width]
    int64_t tokens, block, group, window;
    float scale, softcap;
} Section;

typedef struct {
    const element *keys[RUN / PAGE], *values[RUN / PAGE];
    int32_t positions[RUN], filled[RUN / PAGE];
    int pages, length;  // the length is padded to whole tiles
} Run;

// The running softmax of a task's rows. Scores are in base 2.
typedef struct { float *query, *output, *top, *total; } State;

INLINE void score(int rows, const float *query, int width, const Run *run, float *scores) {
    for (int at = 0; at < run->length; at += TILE) {
        const element *keys[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++)
            keys[v] = run->keys[(at + v * LANES) / PAGE] + v * LANES % PAGE;
        vector sums[TILE_ROWS][VECTORS] = {0};
        for (int d = 0; d < width; d++) {
            vector key[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) key[v] = load(keys[v] + d * PAGE);
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] += query[r * width + d] * key[v];
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < VECTORS; v++) AT(scores + r * RUN + at)[v] = sums[r][v];
    }
}

// Turns one row's scores into weights, and returns the factor by which earlier ones shrink.
static float weigh(float *scores, const Run *run, const Section *section, int32_t own, float *top,
                   float *total) {
    int32_t earliest = section->window ? own - section->window + 1 : 0;
    float cap = section->softcap * LOG2_E;
    vector highest = splat(*top), sum = {0};
    for (int at = 0; at < run->length; at += LANES) {
        vector s = *AT(scores + at);
        if (cap) s = cap - 2 * cap / (power_of_two(s * (2 * LOG2_E / cap)) + 1);  // tanh
        integers position = *(const integers *)(run->positions + at);
        *AT(scores + at) = s = choose((position <= own) & (position >= earliest), s, splat(2 * LOWEST));
        highest = choose(s > highest, s, highest);
    }
    float higher = *top;
    for (int lane = 0; lane < LANES; lane++) higher = highest[lane] > higher ? highest[lane] : higher;
    for (int at = 0; at < run->length; at += LANES)
        sum += *AT(scores + at) = power_of_two(*AT(scores + at) - higher);
    float shrink = power_of_two(splat(*top - higher))[0];
    *AT(total) = *AT(total) * shrink + sum;
    *top = higher;
    return shrink;
}

INLINE void mix(int rows, int vectors, const float *weights, const float *shrink, const Run *run,
                int column, int width, float *output) {
    vector sums[TILE_ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = AT(output + r * width + column)[v] * shrink[r];
    for (int page = 0; page < run->pages; page++)
        for (int key = 0; key < run->filled[page]; key++) {  // an unfilled slot may hold NaN
            vector value[VECTORS];
            UNROLL for (int v = 0; v < vectors; v++)
                value[v] = load(run->values[page] + key * width + column + v * LANES);
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[r][v] += weights[r * RUN + page * PAGE + key] * value[v];
        }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) AT(output + r * width + column)[v] = sums[r][v];
}

INLINE void attend_rows(int rows, int row, const int64_t *positions, const Pool *pool,
                        const Section *section, const Run *run, State state) {
    float scores[TILE_ROWS * RUN] ALIGNED, shrink[TILE_ROWS];
    int width = pool->padded_width, column = 0;
    score(rows, state.query + row * pool->key_width, pool->key_width, run, scores);
    for (int r = 0; r < rows; r++)
        shrink[r] = weigh(scores + r * RUN, run, section, positions[(row + r) / section->group],
                          state.top + row + r, state.total + (row + r) * LANES);
    for (; column + TILE <= width; column += TILE)
        mix(rows, VECTORS, scores, shrink, run, column, width, state.output + row * width);
    for (; column < width; column += LANES)
        mix(rows, 1, scores, shrink, run, column, width, state.output + row * width);
}

static void read_run(Run *run, const Entry *entry, const Entry *end, const Pool *pool, int head) {
    run->pages = 1;
    while (run->pages < RUN / PAGE && entry + run->pages < end &&
           entry[run->pages].first == entry->first && entry[run->pages].stop == entry->stop)
        run->pages++;
    run->length = (run->pages * PAGE + TILE - 1) / TILE * TILE;
    for (int page = 0; page < run->length / PAGE; page++) {
        const Entry *listed = entry + (page < run->pages ? page : 0);
        int64_t slot = (head * pool->pages + listed->page) * PAGE;
        run->keys[page] = pool->keys + slot * pool->key_width;
        run->values[page] = pool->values + slot * pool->padded_width;
        run->filled[page] = page < run->pages ? listed->keys : 0;
        for (int key = 0; key < PAGE; key++)
            run->positions[page * PAGE + key] = key < run->filled[page] ? listed->position + key : UNFILLED;
    }
}

static void attend_block(const Pool *pool, const Section *section, int block, int key_head, State state) {
    int64_t group = section->group, start = block * section->block, width = pool->padded_width;
    int rows = MIN(section->block, section->tokens - start) * group;
    memset(state.output, 0, rows * width * sizeof(float));
    memset(state.total, 0, rows * sizeof(vector));
    for (int row = 0; row < rows; row++) {
        int head = key_head * group + row % group;
        const element *query = section->query.data + (start + row / group) * section->query.token_stride +
                               head * section->query.head_stride;
        float scale = section->scale * LOG2_E;
        for (int d = 0; d < pool->key_width; d++) state.query[row * pool->key_width + d] = widen(query[d]) * scale;
        state.top[row] = section->sinks ? section->sinks[head] * LOG2_E : LOWEST;
        state.total[row * LANES] = section->sinks ? 1 : 0;
    }
    Run run;
    const Entry *end = section->entries + section->bounds[block + 1];
    for (const Entry *entry = section->entries + section->bounds[block]; entry < end; entry += run.pages) {
        read_run(&run, entry, end, pool, key_head);
        const int64_t *positions = section->positions + start;
        int row = (entry->first - start) * group, stop = (entry->stop - start) * group;
        for (; row + TILE_ROWS <= stop; row += TILE_ROWS) attend_rows(TILE_ROWS, row, positions, pool, section, &run, state);
        for (; row + 3 <= stop; row += 3) attend_rows(3, row, positions, pool, section, &run, state);
        for (; row < stop; row++) attend_rows(1, row, positions, pool, section, &run, state);
    }
    for (int row = 0; row < rows; row++) {
        float total = sum_of_lanes(*AT(state.total + row * LANES)), share = total ? 1 / total : 0;
        int64_t head = ((start + row / group) * pool->key_heads + key_head) * group + row % group;
        for (int d = 0; d < pool->value_width; d++)
            section->output[head * pool->value_width + d] = state.output[row * width + d] * share;
    }
}

// Returns 0 if memory ran out.
int attend(const Pool *pool, const Section *section, int threads) {
    int64_t rows = (section->block * section->group + PAGE - 1) / PAGE * PAGE;
    int tasks = (section->tokens + section->block - 1) / section->block * pool->key_heads, done = 1;
#pragma omp parallel num_threads(threads) reduction(& : done)
    {
        State state;
        state.output = aligned_alloc(64, rows * (pool->padded_width + LANES + 1 + pool->key_width) * sizeof(float));
        state.total = state.output + rows * pool->padded_width;
        state.top = state.total + rows * LANES;
        state.query = state.top + rows;
        done = state.output != NULL;
#pragma omp for schedule(dynamic)
        for (int task = tasks - 1; task >= 0; task--)  // later blocks of a prompt have more keys
            if (done) attend_block(pool, section, task / pool->key_heads, task % pool->key_heads, state);
        free(state.output);
    }
    return done;
}

void store(const Pool *pool, const Rows *key, const Rows *value, const int64_t *slots, int tokens, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int token = 0; token < tokens; token++)
        for (int head = 0; head < pool->key_heads; head++) {
            int64_t slot = head * pool->pages * PAGE + slots[token];
            const element *source = key->data + token * key->token_stride + head * key->head_stride;
            element *target = pool->keys + slot / PAGE * PAGE * pool->key_width + slot % PAGE;
            for (int d = 0; d < pool->key_width; d++) target[d * PAGE] = source[d];
            source = value->data + token * value->token_stride + head * value->head_stride;
            memcpy(pool->values + slot * pool->padded_width, source, pool->value_width * sizeof(element));
        }
}
