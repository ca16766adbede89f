/* mma.sync, whose operands are spread over the registers of a warp. */
#include "sim/dot.h"
#include "sim/machine.h"
#include "support/number.h"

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
    evt_type type_a = (evt_type)product->type_a, type_b = (evt_type)product->type_b;
    int per_register = 32 / type_bits(type_a);
    void *warp_sums[WARP_LANES];
    machine->a->is_finite = machine->b->is_finite = true;
    for (int lane = 0; lane < WARP_LANES; lane++) {
        const Fragments *own = thread->warp->lanes[lane].operands;
        int line = lane / 4, k = per_register * (lane % 4), half = per_register * 4;
        for (int j = 0; j < 4; j++)
            dot_load(machine->a, type_a, &own->a[j], 4, line + j % 2 * 8, k + j / 2 * half, true);
        for (int j = 0; j < 2; j++)
            dot_load(machine->b, type_b, &own->b[j], 4, line, k + j * half, true);
        warp_sums[lane] = own->sums;
    }
    dot_warp(product, machine->arch, machine->a, 0, machine->b, warp_sums, true);
}
