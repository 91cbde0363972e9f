// Attention over the pool on a CPU. `attention.py` defines the result, and `scheduler.py` the lists.
//
// A task is one block of queries and one key head. Neighbouring pages that the same queries see
// form a run, which meets only those queries, so a shared prefix is a matrix product and no
// sequence pays for another's keys. All arithmetic is in float32.

#include <stdlib.h>
#include <string.h>

#include "vectors.h"

enum { PAGE = 16, RUN = 16 * PAGE, UNFILLED = 1 << 30, STEP = 8 };
static const float LOWEST = -1e30f;

typedef struct { int32_t page, keys, position, first, stop; } Entry;
typedef struct { const element *data; int64_t token_stride, head_stride; } Rows;

typedef struct {
    element *keys;    // [pages, key heads, key width, PAGE]
    element *values;  // [pages, key heads, PAGE, padded width]
    int64_t key_heads, key_width, value_width, padded_width;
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
    int pages, lowest, highest;  // of the positions
} Run;

// The running softmax of a task's rows. Scores are in base 2.
typedef struct { float *query, *output, *top, *total; int32_t *position; } State;

INLINE void score_lane(int rows, vector sums[][VECTORS], const float **queries, const element **keys, int lane) {
    vector loaded[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) loaded[v] = load(keys[v * LANES / PAGE] + v * LANES % PAGE + lane * PAGE);
    accumulate(rows, VECTORS, sums, queries, lane, loaded);
}

// The first rows to meet a run read it from memory. They fetch its values while they score its keys.
INLINE void score(int rows, const float *query, const Pool *pool, const Run *run, int length, int cold,
                  float *scores) {
    int64_t width = pool->key_width;
    for (int at = 0; at < length; at += TILE) {
        const float *queries[TILE_ROWS];
        const element *keys[TILE / PAGE];
        UNROLL for (int r = 0; r < rows; r++) queries[r] = query + r * width;
        UNROLL for (int page = 0; page < TILE / PAGE; page++) keys[page] = run->keys[at / PAGE + page];
        vector sums[TILE_ROWS][VECTORS] = {0};
        int64_t d = 0, next = MIN(at + TILE, RUN - TILE) / PAGE;
        for (; d + STEP <= width; d += STEP) {
            UNROLL for (int lane = 0; lane < STEP; lane++) {
                if (cold) UNROLL for (int page = 0; page < TILE / PAGE; page++) {
                    __builtin_prefetch(run->keys[next + page] + (d + lane) * PAGE, 0, 2);
                    __builtin_prefetch(run->values[at / PAGE + page] + (d + lane) * PAGE, 0, 2);
                }
                score_lane(rows, sums, queries, keys, lane);
            }
            UNROLL for (int page = 0; page < TILE / PAGE; page++) keys[page] += STEP * PAGE;
            advance(rows, queries, STEP);
        }
        for (int lane = 0; d + lane < width; lane++) score_lane(rows, sums, queries, keys, lane);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < VECTORS; v++) AT(scores + r * RUN + at)[v] = sums[r][v];
    }
}

// Turns one row's scores into weights, and returns the factor by which earlier ones shrink.
static float weigh(float *scores, const Run *run, int length, const Section *section, int32_t own, float *top,
                   float *total) {
    int32_t earliest = section->window ? own - section->window + 1 : 0;
    float cap = section->softcap * LOG2_E;
    vector highest = splat(*top), sum = {0};
    if (cap)
        for (int at = 0; at < length; at += LANES)  // tanh
            *AT(scores + at) = cap - 2 * cap / (power_of_two(*AT(scores + at) * (2 * LOG2_E / cap)) + 1);
    if (run->highest > own || run->lowest < earliest)
        for (int at = 0; at < length; at += LANES) {
            integers position = *(const integers *)(run->positions + at);
            *AT(scores + at) = choose((position <= own) & (position >= earliest), *AT(scores + at), splat(2 * LOWEST));
        }
    for (int at = 0; at < length; at += PAGE) {
        vector in_page = *AT(scores + at);
        UNROLL for (int v = 1; v < PAGE / LANES; v++) in_page = larger(in_page, AT(scores + at)[v]);
        highest = larger(in_page, highest);
    }
    float higher = *top;
    UNROLL for (int lane = 0; lane < LANES; lane++) higher = highest[lane] > higher ? highest[lane] : higher;
    for (int at = 0; at < length; at += LANES)
        sum += *AT(scores + at) = small_power_of_two(*AT(scores + at) - higher);
    float shrink = small_power_of_two(splat(*top - higher))[0];
    *AT(total) = *AT(total) * shrink + sum;
    *top = higher;
    return shrink;
}

INLINE void mix(int rows, int vectors, const float *weights, const float *shrink, const Run *run, int pages,
                int64_t column, int64_t width, float *output) {
    vector sums[TILE_ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = AT(output + r * width + column)[v] * shrink[r];
    for (int page = 0; page < pages; page++, weights += PAGE) {
        const element *values = run->values[page] + column;
        const float *by_row[TILE_ROWS];
        UNROLL for (int r = 0; r < rows; r++) by_row[r] = weights + r * RUN;
        int filled = run->filled[page];  // an unfilled slot may hold NaN
        if (filled == PAGE)
            UNROLL for (int key = 0; key < PAGE; key++, values += width) {
                OPAQUE(values);
                accumulate_from(rows, vectors, sums, by_row, key, values);
            }
        else
            for (int key = 0; key < filled; key++, values += width) accumulate_from(rows, vectors, sums, by_row, key, values);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) AT(output + r * width + column)[v] = sums[r][v];
}

INLINE void attend_rows(int rows, int row, int cold, const Pool *pool, const Section *section, const Run *run,
                        State state) {
    float scores[TILE_ROWS * RUN] ALIGNED, shrink[TILE_ROWS];
    int width = pool->padded_width, column = 0, pages = run->pages, latest = 0;
    UNROLL for (int r = 0; r < rows; r++) latest = MAX(latest, state.position[row + r]);
    while (pages && run->positions[(pages - 1) * PAGE] > latest) pages--;
    if (!pages) return;
    int length = (pages * PAGE + TILE - 1) / TILE * TILE;
    const float *q = state.query + row * pool->key_width;
    if (cold) score(rows, q, pool, run, length, 1, scores);
    else score(rows, q, pool, run, length, 0, scores);
    for (int r = 0; r < rows; r++)
        shrink[r] = weigh(scores + r * RUN, run, pages * PAGE, section, state.position[row + r], state.top + row + r,
                          state.total + (row + r) * LANES);
    for (; column + TILE <= width; column += TILE)
        mix(rows, VECTORS, scores, shrink, run, pages, column, width, state.output + row * width);
    for (; column < width; column += LANES)
        mix(rows, 1, scores, shrink, run, pages, column, width, state.output + row * width);
}

// Each size is a function of its own, so that its loops have all the registers.
#define ATTEND(name, rows)                                                                             \
    __attribute__((noinline)) static void name(int row, int cold, const Pool *pool,                    \
                                               const Section *section, const Run *run, State state) { \
        attend_rows(rows, row, cold, pool, section, run, state);                                       \
    }
ATTEND(attend_tile, TILE_ROWS)
ATTEND(attend_three, 3)
ATTEND(attend_one, 1)

static void read_run(Run *run, const Entry *entry, const Entry *end, const Pool *pool, int head) {
    run->pages = 1, run->lowest = UNFILLED, run->highest = 0;
    while (run->pages < RUN / PAGE && entry + run->pages < end &&
           entry[run->pages].first == entry->first && entry[run->pages].stop == entry->stop)
        run->pages++;
    for (int page = 0; page < RUN / PAGE; page++) {  // a tile may reach past the last
        const Entry *listed = entry + MIN(page, run->pages - 1);
        int64_t slot = (listed->page * pool->key_heads + head) * PAGE;
        run->keys[page] = pool->keys + slot * pool->key_width;
        run->values[page] = pool->values + slot * pool->padded_width;
        if (page >= run->pages) continue;
        int32_t filled = run->filled[page] = listed->keys, position = listed->position;
        run->lowest = MIN(run->lowest, position);
        run->highest = MAX(run->highest, filled < PAGE ? UNFILLED : position + PAGE - 1);
        SIMD for (int key = 0; key < PAGE; key++) run->positions[page * PAGE + key] = key < filled ? position + key : UNFILLED;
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
        SIMD for (int d = 0; d < pool->key_width; d++) state.query[row * pool->key_width + d] = widen(query[d]) * scale;
        state.position[row] = section->positions[start + row / group];
        state.top[row] = section->sinks ? section->sinks[head] * LOG2_E : LOWEST;
        state.total[row * LANES] = section->sinks ? 1 : 0;
    }
    Run run;
    const Entry *end = section->entries + section->bounds[block + 1];
    for (const Entry *entry = section->entries + section->bounds[block]; entry < end; entry += run.pages) {
        read_run(&run, entry, end, pool, key_head);
        int first = (entry->first - start) * group, stop = (entry->stop - start) * group, row = first;
        for (; row + TILE_ROWS <= stop; row += TILE_ROWS) attend_tile(row, row == first, pool, section, &run, state);
        for (; row + 3 <= stop; row += 3) attend_three(row, row == first, pool, section, &run, state);
        for (; row < stop; row++) attend_one(row, row == first, pool, section, &run, state);
    }
    for (int row = 0; row < rows; row++) {
        float total = sum_of_lanes(*AT(state.total + row * LANES)), share = total ? 1 / total : 0;
        int64_t head = ((start + row / group) * pool->key_heads + key_head) * group + row % group;
        SIMD for (int d = 0; d < pool->value_width; d++)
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
        state.output = aligned_alloc(64, rows * (pool->padded_width + LANES + 2 + pool->key_width) * sizeof(float));
        state.total = state.output + rows * pool->padded_width;
        state.top = state.total + rows * LANES;
        state.position = (int32_t *)(state.top + rows);
        state.query = state.top + 2 * rows;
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
            int64_t slot = (slots[token] / PAGE * pool->key_heads + head) * PAGE + slots[token] % PAGE;
            const element *source = key->data + token * key->token_stride + head * key->head_stride;
            element *target = pool->keys + slot / PAGE * PAGE * pool->key_width + slot % PAGE;
            for (int d = 0; d < pool->key_width; d++) target[d * PAGE] = source[d];
            source = value->data + token * value->token_stride + head * value->head_stride;
            memcpy(pool->values + slot * pool->padded_width, source, pool->value_width * sizeof(element));
        }
}
