#include "codegen/product/ragged.h"

#include "codegen/product/kernel.h"
#include "codegen/scalar/pull.h"

void ragged_find_offsets(Lowering *lowering, ProductKernel *product) {
    Raggedness ragged = dag_raggedness(lowering->dag);
    if (!ragged)
        return;
    Exprs *exprs = &lowering->exprs;
    const Expr *group = expr_coordinate(exprs, COORDINATE_ELEMENT, lowering->view.batches);
    const Expr *offset =
        pull_value(&(Puller){lowering, {lowering->scope}}, lowering->dag->accum->operands[ACCUM_OFFSETS],
                   &(Tuple){{index_of(exprs, group)}}, false);
    product->offsets = gather_from(lowering, (GeneralKernel){"works out the offsets", group}, offset, &product->before);
    product->offsets.extent = ragged == RAGGED_ROWS ? lowering->view.m : lowering->view.k;
}

/* Each group that has rows, and the rows past the last, may end with a tile that holds only one. */
Size ragged_most_tiles_down(const Lowering *lowering, int tile_rows) {
    Size groups = size_minimum(size_plus(lowering->view.batches, 1), lowering->view.m);
    return size_add(groups,
                    size_divide(size_subtract(lowering->view.m, groups), lowering_literal(lowering, tile_rows)));
}

void ragged_even_out(const Lowering *lowering, TileMenu *menu) {
    Size *sizes = menu->sizes;
    menu->ragged = dag_raggedness(lowering->dag);
    if (menu->ragged == RAGGED_ROWS) {
        sizes[SIZE_OF_BATCHES] = size_minimum(sizes[SIZE_OF_BATCHES], sizes[SIZE_OF_M]);
        sizes[SIZE_OF_M] = size_divide_up(sizes[SIZE_OF_M], sizes[SIZE_OF_BATCHES]);
    } else if (menu->ragged) {
        sizes[SIZE_OF_STEPS] = size_divide_up(sizes[SIZE_OF_STEPS], sizes[SIZE_OF_BATCHES]);
    }
    menu->split_k = menu->ragged ? 1 : menu->split_k;
}

void ragged_declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    if (!product->offsets.places)
        return;
    config_line(declaration, "Type OFFSETS = %s", cuda_type_name(writer->scope, product->offsets.places->type));
    declare_gather(writer, &product->offsets, "offsets");
}
