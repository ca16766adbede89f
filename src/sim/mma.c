/* mma.sync, whose operands are spread over the registers of a warp. */
#include "sim/dot.h"
#include "sim/machine.h"

typedef struct Fragments {
    void *sums;
    const unsigned *a, *b;
} Fragments;

void sim_mma(SimSite site, const SimProduct *product, void *sums, const unsigned *a, const unsigned *b) {
    const Thread *thread = sim_at(site);
    Fragments given = {sums, a, b};
    if (!sim_meet("mma", &given))
        return;
    Machine *machine = thread->machine;
    void *warp_sums[WARP_LANES];
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const Fragments *own = thread->warp->lanes[lane].operands;
        for (int j = 0; j < 4; j++)
            machine->a->words[lane % 4 + j / 2 * 4][lane / 4 + j % 2 * 8] = own->a[j];
        for (int j = 0; j < 2; j++)
            machine->b->words[lane % 4 + j * 4][lane / 4] = own->b[j];
        warp_sums[lane] = own->sums;
    }
    dot_decode(machine->a, (evt_type)product->type_a, DOT_WARP_ROWS);
    dot_decode(machine->b, (evt_type)product->type_b, product->columns);
    dot_warp(product, machine->arch, machine->a, 0, machine->b, warp_sums, true);
}
