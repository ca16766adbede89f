/* Instructions in which the lanes of a warp exchange registers. */
#include "sim/machine.h"

#include <string.h>

enum { MATRICES = 4, MATRIX_SIDE = 8 };

void sim_sync_warp(SimSite site) {
    sim_at(site);
    sim_meet("sync_warp", NULL);
}

int sim_elect_one(SimSite site) {
    const Thread *thread = sim_at(site);
    sim_meet("elect_one", NULL);
    return sim_lane(thread) == 0;
}

typedef struct Shuffle {
    unsigned given, source, taken;
} Shuffle;

unsigned sim_shuffle(SimSite site, unsigned value, int lane) {
    const Thread *lanes = sim_at(site)->warp->lanes;
    Shuffle own = {value, (unsigned)lane % WARP_LANES};
    if (sim_meet("a shuffle", &own)) {
        for (int i = 0; i < WARP_LANES; i++) {
            Shuffle *taker = lanes[i].operands;
            taker->taken = ((const Shuffle *)lanes[taker->source].operands)->given;
        }
    }
    return own.taken;
}

/* One lane's part in moving four 8 x 8 matrices of 16-bit elements: a row's address, and a pair from each matrix. */
typedef struct MatrixShare {
    unsigned row;
    uint16_t pairs[MATRICES][2];
} MatrixShare;

/* Where the element is in the warp's registers. */
static uint16_t *held_element(const Thread *lanes, int matrix, int row, int column) {
    MatrixShare *holder = lanes[4 * row + column / 2].operands;
    return &holder->pairs[matrix][column % 2];
}

void sim_load_matrices(SimSite site, unsigned *values, unsigned row, int transpose) {
    const Thread *lanes = sim_at(site)->warp->lanes;
    MatrixShare own = {row};
    if (sim_meet(transpose ? "load_matrices<true>" : "load_matrices<false>", &own)) {
        for (int i = 0; i < WARP_LANES; i++) {
            const MatrixShare *share = lanes[i].operands;
            uint16_t elements[MATRIX_SIDE];
            memcpy(elements, sim_read_as(&lanes[i], "load_matrices", share->row, CHUNK_BYTES), CHUNK_BYTES);
            int matrix = i / MATRIX_SIDE, r = i % MATRIX_SIDE;
            for (int c = 0; c < MATRIX_SIDE; c++)
                *(transpose ? held_element(lanes, matrix, c, r) : held_element(lanes, matrix, r, c)) = elements[c];
        }
    }
    memcpy(values, own.pairs, sizeof own.pairs);
}

void sim_store_matrices(SimSite site, unsigned row, const unsigned *values) {
    const Thread *lanes = sim_at(site)->warp->lanes;
    MatrixShare own = {row};
    memcpy(own.pairs, values, sizeof own.pairs);
    if (!sim_meet("store_matrices", &own))
        return;
    for (int i = 0; i < WARP_LANES; i++) {
        const MatrixShare *share = lanes[i].operands;
        uint16_t elements[MATRIX_SIDE];
        for (int c = 0; c < MATRIX_SIDE; c++)
            elements[c] = *held_element(lanes, i / MATRIX_SIDE, i % MATRIX_SIDE, c);
        memcpy(sim_write_as(&lanes[i], "store_matrices", share->row, CHUNK_BYTES), elements, CHUNK_BYTES);
    }
}
