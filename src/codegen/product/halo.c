/* The mainloop for convolutions with few channels or filters in a group: kernels/mainloop/halo.cuh.
 * kernels/operands/cells.cuh explains the terms. */
#include "codegen/product/pixels.h"
#include "codegen/product/stem.h"
#include "codegen/product/tiled.h"
#include "codegen/product/views.h"

typedef struct Halo {
    bool is_wgrad, restages, splits;
    int element_bytes, strand_channels;
    const Convolution *walked; // with its groups packed, or a stem's taps folded
    Size width, depth;         // a walked group's columns, and the channels in each of its taps
    int pack, folded_taps, own_width, own_depth;
    int bundle, strands, group_tiles;
    int extents[MAX_SPATIAL_RANK], pixels; // of one cell's halo, w first
    int taps, taps_down, residue_taps, residue_count;
    int pairs, stages;
    Size along[MAX_SPATIAL_RANK], cells, shares, bundles, residues, column_tiles, depth_tiles, slabs;
} Halo;

enum { CELL_PIXELS = 64, MOST_RESIDUES = 64, MOST_TERMS = 1024, LONGEST_HALO = 1024, MOST_CELLS = 1 << 24 };
enum { WGRAD_WARPS = 8, MOST_WGRAD_TILES = 32 }; // of 16x8 sums in one warp

static const Refusal too_large = {"its filter and the halos do not fit shared memory"};

static int cell_extent(int rank, int inner) { return rank == 1 ? CELL_PIXELS : inner < 2 ? 8 : 1; }

static Size strands_of(const Halo *halo) {
    return size_divide_up(halo->depth, size_literal(halo->depth->table, halo->strand_channels));
}

/* How many are in each of as few equal tiles as hold them all. */
static int share_up_to(Size count, int most) {
    if (!size_within(count, 4L * most))
        return most;
    return (int)size_pin(size_divide_up(count, size_divide_up(count, size_literal(count->table, most))));
}

/* Strands that make a line of 128 bytes. */
static int most_strands(const Halo *halo) { return STEP_BYTES / halo->element_bytes / halo->strand_channels; }

static Size group_width(const Convolution *convolution) {
    return size_divide(convolution->kind == EVT_CONV_DGRAD ? convolution->channels : convolution->filters,
                       convolution->groups);
}

/* Groups whose channels and columns are powers of two fill whole octets together, and no octet splits one's sum. */
static void pack_groups(const Lowering *lowering, Halo *halo) {
    const Convolution *convolution = halo->walked;
    Size width = group_width(convolution), depth = product_channels(convolution), most = lowering_literal(lowering, 64);
    if (halo->element_bytes > 2 || size_is(convolution->groups, 1) || !size_within(size_minimum(width, depth), 4) ||
        !size_divides(width, most) || !size_divides(depth, most))
        return;
    Size pack = size_divide(lowering_literal(lowering, 8), size_minimum(width, depth));
    if (!size_divides(pack, convolution->groups) || !size_within(size_multiply(size_maximum(width, depth), pack), 32))
        return;
    Convolution *packed = scope_copy(lowering->scope, convolution, 1, sizeof *packed);
    packed->groups = size_divide(convolution->groups, pack);
    packed->group_channels = size_multiply(convolution->group_channels, pack);
    halo->walked = packed;
    halo->pack = (int)size_pin(pack), halo->own_width = (int)size_pin(width), halo->own_depth = (int)size_pin(depth);
}

/* That pays if an octet then holds several taps. */
static void fold_taps(Lowering *lowering, Halo *halo) {
    const Convolution *convolution = halo->walked, *folded = stem_fold(lowering);
    Size taps = convolution->filter[convolution->rank - 1];
    if (!folded || !size_within(size_divide(folded->channels, taps), 4) || !size_within(folded->channels, 64))
        return;
    halo->walked = folded;
    halo->folded_taps = (int)size_pin(taps), halo->own_depth = (int)size_pin(convolution->channels);
}

static bool has_stride(const Convolution *convolution) {
    bool is_strided = false;
    for (int axis = 0; axis < convolution->rank; axis++)
        is_strided |= convolution->stride[axis]->value > 1;
    return is_strided;
}

/* Multiply-adds beat packing, unless each result has many, or the pixels are so many that memory sets the pace. */
static bool packing_pays(const Halo *halo) {
    enum { FEWEST_PRODUCTS = 16, MANY_CELLS = 16384 };
    int products = halo->taps * halo->own_depth, run = halo->bundle * halo->strands; // of adjacent strands in a pixel
    if (halo->is_wgrad)
        return products * halo->own_width >= FEWEST_PRODUCTS ||
               (halo->taps > 1 && size_within(halo->walked->groups, 2));
    bool is_strided = has_stride(halo->walked);
    if (products >= FEWEST_PRODUCTS * (is_strided && halo->residue_count == 1 ? 2 : halo->residue_count))
        return run > 1 || size_is(halo->bundles, 1);
    return run >= 4 && !is_strided && halo->taps > 4 &&
           !size_within(size_multiply(halo->cells, halo->walked->groups), MANY_CELLS);
}

/* Tiles of 64 columns, and stages of 64 channels, would be mostly padding; yet there is enough for the tensor cores. */
static bool groups_suit(const Lowering *lowering, const Halo *halo) {
    const Convolution *convolution = lowering->dag->convolution;
    bool is_grouped = !size_is(convolution->groups, 1), has_one_tap = size_is(filter_taps(convolution), 1);
    Size width = halo->width, depth = halo->depth, products = size_multiply(width, depth);
    bool is_strided = has_stride(convolution);
    if (has_one_tap && is_strided && convolution->kind != EVT_CONV_DGRAD)
        return false; // most of the halo would go unread
    if (halo->pack > 1)
        return true;
    // Wider 32-bit groups are bound by arithmetic, and three products triple any padding.
    if ((halo->element_bytes > 2 && !size_within(width, 32)) ||
        (halo->splits && size_within(products, 64) && (is_grouped || !halo->is_wgrad)))
        return false;
    if ((size_within(products, is_grouped ? 32 : 16) && (halo->is_wgrad || size_within(depth, 15))) ||
        (is_grouped && !halo->is_wgrad && size_within(depth, 4)))
        return false;
    if (has_one_tap && !is_grouped && !product_has_residues(convolution))
        return !halo->is_wgrad && (size_within(width, 8) || size_within(depth, 32));
    if (size_within(width, 32))
        return true;
    if (halo->is_wgrad)
        return size_within(depth, is_strided && !size_within(width, 128) ? 32 : 56);
    bool is_stem = lowering->plan->target.arch == ARCH_HOPPER && !is_grouped && convolution->kind == EVT_CONV_FPROP &&
                   size_within(depth, 7);
    return !is_stem && size_within(depth, is_grouped || product_has_residues(convolution) ? 56 : 32);
}

/* A cell is summed by one warp, or for wgrad one block, which takes long if the filter is large. */
static bool has_enough_cells(const Halo *halo) {
    Size matrices = size_times(size_divide_up(halo->depth, size_literal(halo->depth->table, 16 / halo->element_bytes)),
                               (int64_t)halo->taps * halo->group_tiles * (halo->splits ? 3 : 1));
    Size cells = size_multiply(halo->cells, halo->walked->groups);
    bool is_thin = size_within(halo->width, 16) && size_is(halo->walked->groups, 1); // and so slow on other mainloops
    if (halo->is_wgrad)
        return is_thin || size_within(matrices, 144) ||
               !size_within(size_within(halo->depth, 32) ? cells : halo->cells, 64);
    return (!halo->restages && size_within(matrices, 200)) ||
           !size_within(cells, (is_thin ? 250L : 512) * (halo->restages ? 2 : 1));
}

/* As many groups as make runs of 64 bytes, or for wgrad of 128. Except in wgrad, bundles must be whole, and their
 * columns whole octets. Failing the best, a small filter takes longer runs, and a large one shorter. */
static int choose_bundle(const Lowering *lowering, const Halo *halo) {
    Size groups = halo->walked->groups;
    int most = most_strands(halo) / (halo->strands > halo->group_tiles ? halo->strands : halo->group_tiles);
    if (halo->is_wgrad)
        return share_up_to(groups, most);
    if (!size_divides(lowering_literal(lowering, 8), halo->width) || most < 2)
        return 1;
    if (size_divides(lowering_literal(lowering, most / 2), groups))
        return most / 2;
    int bundle = halo->taps > 16 && most == 8 && size_divides(lowering_literal(lowering, 2), groups) ? 2 : most - 1;
    while (!size_divides(lowering_literal(lowering, bundle), groups))
        bundle--;
    return bundle;
}

static bool measure_cells(const Lowering *lowering, Halo *halo) {
    const Convolution *convolution = halo->walked;
    Size taps = filter_taps(convolution);
    halo->residues = lowering_literal(lowering, 1);
    int64_t pixels = 1;
    halo->cells = convolution->images;
    for (int inner = 0; inner < convolution->rank; inner++) {
        int axis = convolution->rank - 1 - inner, extent = cell_extent(convolution->rank, inner);
        ProductAxis along = product_axis(convolution, axis);
        Size reach = size_add(size_times(along.pixel_step, extent - 1), along.reach);
        if (!size_within(reach, LONGEST_HALO) || convolution->stride[axis]->value > LONGEST_HALO)
            return false;
        pixels *= halo->extents[inner] = (int)size_pin(reach) + 1;
        halo->along[inner] = size_divide_up(along.grid, lowering_literal(lowering, extent));
        halo->cells = size_multiply(halo->cells, halo->along[inner]);
        halo->residues = size_multiply(halo->residues, along.residues);
    }
    if (pixels > LONGEST_HALO * 4L || !size_within(taps, MOST_TERMS) || !size_within(halo->residues, MOST_RESIDUES) ||
        !size_within(size_multiply(halo->cells, halo->residues), MOST_CELLS))
        return false;
    halo->pixels = (int)pixels, halo->taps = (int)size_pin(taps);
    halo->residue_taps = (int)size_pin(product_taps(convolution)), halo->residue_count = (int)size_pin(halo->residues);
    return true;
}

static int box_bytes(const Halo *halo, int pixels, int strands) {
    return pixels * halo->strand_channels * halo->element_bytes * (halo->bundle * strands | 1);
}

/* Of a split product's sums, and of both parts of all the fragments that so many taps down share. */
static int split_registers(const Halo *halo, int taps_down) {
    const Convolution *convolution = halo->walked;
    int axis = convolution->rank - 2, fragments = CELL_PIXELS / PATCH_ROWS;
    if (taps_down > 1)
        fragments = (fragments - 1) * (int)product_axis(convolution, axis).pixel_step->value +
                    (taps_down - 1) * (int)convolution->dilation[axis]->value + 1;
    return 16 * halo->bundle * halo->group_tiles + 8 * fragments;
}

/* Short steps let the patches share fragments. A dgrad's residues would each have their own number of taps. */
static int choose_taps_down(const Halo *halo) {
    enum { MOST_UNROLLED = 7, MOST_SPLIT_REGISTERS = 136 };
    const Convolution *convolution = halo->walked;
    int axis = convolution->rank - 2;
    bool shares = axis >= 0 && convolution->dilation[axis]->value <= 2 &&
                  convolution->stride[axis]->value <= (convolution->kind == EVT_CONV_DGRAD ? 1 : 2);
    if (!shares || !size_within(convolution->filter[axis], MOST_UNROLLED))
        return 1;
    int taps = (int)size_pin(convolution->filter[axis]);
    return halo->splits && split_registers(halo, taps) > MOST_SPLIT_REGISTERS ? 1 : taps;
}

static int listed_terms(const Halo *halo) {
    return round_up(halo->taps / halo->taps_down * halo->strands + (halo->strands % 2 ? halo->residue_count - 1 : 0),
                    2);
}

static int kept_terms(const Halo *halo) {
    return halo->restages ? round_up(halo->residue_taps / halo->taps_down * halo->strands, 2) : listed_terms(halo);
}

/* As HaloBlock lays it out, which asserts the total. */
static int shared_bytes(const Halo *halo, int warps, int slot_bytes) {
    int units = halo->bundle * halo->taps_down * halo->group_tiles;
    return warps * (slot_bytes + box_bytes(halo, halo->pixels, halo->strands)) + 128 + kept_terms(halo) * 128 * units +
           16 * listed_terms(halo) + 4 * MOST_RESIDUES;
}

static bool has_room(const Lowering *lowering, const Halo *halo, int warps, int blocks) {
    enum { USUAL_SLOT_BYTES = 2 * PATCH_ROWS * PATCH_COLUMNS };
    return halo->taps * halo->strands <= MOST_TERMS &&
           target_blocks_that_fit(lowering->plan->target, shared_bytes(halo, warps, USUAL_SLOT_BYTES)) >= blocks;
}

/* All the channels at once if eight warps then fit. Otherwise so few that another block works while one loads. */
static void choose_strands(const Lowering *lowering, Halo *halo) {
    halo->taps_down = choose_taps_down(halo);
    if (size_within(strands_of(halo), 64)) {
        halo->strands = (int)size_pin(strands_of(halo));
        while (halo->bundle > 1 && !has_room(lowering, halo, 8, 1))
            halo->bundle = halo->bundle % 2 ? 1 : halo->bundle / 2;
        if (halo->pack > 1 || halo->strands <= 2 || has_room(lowering, halo, 8, 1))
            return;
    }
    halo->restages = true;
    for (int most = 8; most >= 2; most /= 2) {
        halo->strands = round_up(share_up_to(strands_of(halo), most), halo->splits ? 2 : 1); // no run ends early
        if (has_room(lowering, halo, 8, 2) || (most == 4 && halo->residue_count > 1 && has_room(lowering, halo, 8, 1)))
            break;
    }
}

/* A cell at the edge of a wgrad's image may have only one pixel in a step, or in a run. */
static void describe_errors(const Lowering *lowering, const Halo *halo, ProductModel *errors) {
    enum { WGRAD_RUN = 16 }; // pixels, in one line or in two of eight
    const Convolution *convolution = lowering->dag->convolution;
    int w = convolution->rank - 1;
    if (halo->splits)
        errors->run_length = halo->is_wgrad ? WGRAD_RUN : 8 * halo->taps_down;
    if (!halo->is_wgrad)
        return;
    bool has_whole_steps = size_divides(lowering_literal(lowering, 8), convolution->output[w]);
    if (!has_whole_steps)
        errors->step_products = 1;
    if (halo->splits && !(has_whole_steps && size_divides(lowering_literal(lowering, w ? 2 : WGRAD_RUN),
                                                          convolution->output[w ? w - 1 : w])))
        errors->breaks = MOST_CELLS * (CELL_PIXELS / WGRAD_RUN);
}

static Refusal propose(Lowering *lowering, ProductKernel *product) {
    const Convolution *convolution = lowering->dag->convolution;
    Refusal refusal = pixels_accept(lowering, product, 64, 16);
    if (refusal.reason)
        return refusal;
    evt_type type = lowering->dag->accum->operands[0]->type;
    if (lowering->plan->target.arch < 80 || (!type_is_fp8(type) && (!type_is_float(type) || type_bits(type) < 16)))
        return (Refusal){"it needs sm_80, and floats of 16 or 32 bits, or fp8"};
    Halo *halo = product->own = NEW(lowering->scope, Halo, 1);
    *halo = (Halo){convolution->kind == EVT_CONV_WGRAD, .walked = convolution, .pack = 1, 1, 1, 1, .taps_down = 1};
    halo->splits = type == EVT_F32;
    halo->element_bytes = type_bits(type) == 32 ? 4 : 2;
    halo->strand_channels = halo->is_wgrad ? 8 : 16 / halo->element_bytes;
    pack_groups(lowering, halo);
    if (halo->is_wgrad)
        fold_taps(lowering, halo);
    halo->width = group_width(halo->walked), halo->depth = product_channels(halo->walked);
    if (!product->is_asked_for && !groups_suit(lowering, halo))
        return (Refusal){"another is faster"};
    if (!halo->is_wgrad && !size_within(halo->width, PATCH_COLUMNS))
        return (Refusal){"a group has more than 64 columns"};
    if (!measure_cells(lowering, halo))
        return too_large;
    halo->strands = share_up_to(strands_of(halo), most_strands(halo));
    halo->group_tiles = share_up_to(size_divide_up(halo->width, lowering_literal(lowering, 8)), most_strands(halo));
    halo->bundle = choose_bundle(lowering, halo);
    if (!halo->is_wgrad)
        choose_strands(lowering, halo);
    halo->bundles = size_divide_up(halo->walked->groups, lowering_literal(lowering, halo->bundle));
    halo->depth_tiles =
        size_divide_up(halo->depth, lowering_literal(lowering, (int64_t)halo->strand_channels * halo->strands));
    if (!product->is_asked_for && (!has_enough_cells(halo) || (halo->pack > 1 && !packing_pays(halo))))
        return (Refusal){"another is faster"};
    product->arithmetic = arithmetic_on(lowering, mma_sync_cores);
    describe_errors(lowering, halo, &product->arithmetic.errors);
    if (!halo->is_wgrad)
        lowering->view = view_of_pixels(lowering, size_times(halo->width, halo->bundle));
    product->widths = 1U << 1;
    return (Refusal){size_within(lowering->view.m, 1 << 30) ? NULL : "it has too many pixels"};
}

static Size wgrad_blocks(const Halo *halo) {
    return size_multiply(size_multiply(halo->slabs, halo->bundles),
                         size_multiply(halo->column_tiles, halo->depth_tiles));
}

static Refusal divide_wgrad(Lowering *lowering, ProductKernel *product, Halo *halo) {
    enum { FEWEST_CELLS = 2 };
    Tiling *tiling = &product->tiling;
    int all_pairs = (halo->taps * halo->strands + 1) / 2, warps = WGRAD_WARPS / halo->bundle;
    int slabs = (all_pairs - 1) / (warps * at_most(MOST_WGRAD_TILES / halo->group_tiles, 16)) + 1;
    halo->pairs = (all_pairs - 1) / (warps * slabs) + 1;
    halo->slabs = lowering_literal(lowering, slabs);
    halo->column_tiles = size_divide_up(halo->width, lowering_literal(lowering, 8L * halo->group_tiles));
    int stage_bytes = box_bytes(halo, halo->pixels, halo->strands) + box_bytes(halo, CELL_PIXELS, halo->group_tiles);
    bool leaves_registers = halo->pairs * halo->group_tiles <= (halo->splits ? 8 : 16);
    tiling->resident_blocks =
        leaves_registers && target_blocks_that_fit(lowering->plan->target, 3 * stage_bytes + 16) > 1 ? 2 : 1;
    halo->stages = 6;
    while (halo->stages > 1 &&
           target_blocks_that_fit(lowering->plan->target, halo->stages * stage_bytes + 16) < tiling->resident_blocks)
        halo->stages--;
    tiling->threads = 32 * warps * halo->bundle;
    tiling->shared_bytes = halo->stages * stage_bytes + 16;
    pixels_slice(lowering, product, halo->cells, FEWEST_CELLS, wgrad_blocks(halo));
    halo->shares = product->slices;
    bool is_countable = size_within(size_multiply(wgrad_blocks(halo), product->slices), 1 << 30);
    return halo->stages > 1 && is_countable ? (Refusal){0} : too_large;
}

/* The filter is read where it lies: by lines if it has them, which packed groups have not. */
static Operand find_filter(OperandRequest request, const Halo *halo) {
    Operand filter;
    request.spares_copies = halo->element_bytes == 2; // which ldmatrix can transpose
    request.by_elements = halo->pack > 1 || (!operand_conversion(&request) && operand_in_place(&request, &filter));
    filter = convolution_operand(&request);
    filter.access = request.by_elements ? ACCESS_ELEMENTS : filter.access;
    return filter;
}

static Refusal fit(Lowering *lowering, ProductKernel *product) {
    Halo *halo = product->own;
    for (int which = 1; which >= 0; which--) {
        OperandRequest request = tiled_request(lowering, product, which);
        request.least_unit = 4, request.line_bytes = 16;
        bool is_filter = which == ARGUMENT_B && !halo->is_wgrad;
        lowering->view.convolution = is_filter ? lowering->dag->convolution : halo->walked;
        product->operands[which] = is_filter ? find_filter(request, halo) : convolution_operand(&request);
    }
    bool splits_epilogue = !halo->is_wgrad && product->fusion.cuts.count;
    if (halo->pack > 1 && !product->is_asked_for && (product->before.count || splits_epilogue))
        return (Refusal){"packing its groups would take further kernels"};
    Tiling *tiling = &product->tiling;
    *tiling = (Tiling){{{64, 64, 16}, 0, EVT_SCHEDULE_COOPERATIVE, 1, 1}, .blocks = 1, .slots = 1};
    if (halo->is_wgrad)
        return divide_wgrad(lowering, product, halo);
    int columns = 8 * halo->bundle * halo->group_tiles;
    tiling->footprint = at_most(cell_extent(halo->walked->rank, 0), PATCH_ROWS);
    tiling->used_columns = columns == 8 ? 8 : round_up(columns, 16);
    product->slices = halo->column_tiles = halo->slabs = lowering_literal(lowering, 1);
    Size fours = size_divide_up(halo->cells, lowering_literal(lowering, 4));
    fusion_store_partials(lowering, &product->fusion,
                          size_times(size_multiply(fours, halo->residues), CELL_PIXELS / PATCH_ROWS), PATCH_COLUMNS);
    return (Refusal){0};
}

/* The blocks make one wave, so that each loads its filter once. */
static Refusal settle(Lowering *lowering, ProductKernel *product) {
    Halo *halo = product->own;
    Tiling *tiling = &product->tiling;
    Target target = lowering->plan->target;
    plan_note(lowering, "a group has few channels or filters, so all its taps read the same pixels in shared memory");
    if (halo->is_wgrad)
        return (Refusal){0};
    int slot_bytes = product->epilogue.slot_bytes, tiles = halo->bundle * halo->group_tiles;
    int most_warps = product->epilogue.registers > 48 || tiles > 4 ? 8
                     : tiles > 3                                   ? 12
                                                                   : 16; // that have registers enough
    if (halo->splits) {
        int registers = split_registers(halo, halo->taps_down);
        most_warps = at_most(most_warps, registers > 80 ? 8 : registers > 64 ? 12 : 16);
    }
    int of_four = at_most(target_blocks_that_fit(target, shared_bytes(halo, 4, slot_bytes)), most_warps / 4);
    int of_eight = at_most(target_blocks_that_fit(target, shared_bytes(halo, 8, slot_bytes)), most_warps / 8);
    int warps = 2 * of_eight >= of_four ? 8 : 4;
    if (!of_four || halo->taps * halo->strands > MOST_TERMS)
        return too_large;
    tiling->threads = 32 * warps;
    tiling->resident_blocks = warps == 8 ? of_eight : of_four;
    tiling->staging_bytes = slot_bytes;
    tiling->shared_bytes = shared_bytes(halo, warps, slot_bytes);
    Size shares = size_divide(size_times(lowering_processors(lowering), tiling->resident_blocks), halo->bundles);
    halo->shares = size_minimum(size_maximum(shares, lowering_literal(lowering, 1)),
                                size_divide_up(halo->cells, lowering_literal(lowering, 4)));
    return (Refusal){0};
}

static void declare_by_axis(Declaration *declaration, const char *name, int rank, const int *values) {
    text_printf(&declaration->config,
                "    static DEVICE constexpr int %s(int axis) { return axis == 0 ? %d : axis == 1 ? %d : %d; }\n", name,
                values[0], rank > 1 ? values[1] : 1, rank > 2 ? values[2] : 1);
}

static void declare_config(const Lowering *lowering, const ProductKernel *product, Declaration *declaration) {
    const Halo *halo = product->own;
    int rank = halo->walked->rank, steps[MAX_SPATIAL_RANK] = {0};
    tiled_declare_taps(lowering, declaration);
    config_line(declaration, "int THREADS = %d, SHARED_BYTES = %d", product->tiling.threads,
                product->tiling.shared_bytes);
    config_line(declaration, "Multiply MULTIPLY = Multiply::%s", halo->splits ? "split" : "direct");
    for (int which = 0; which < 2; which++) {
        const Operand *operand = &product->operands[which];
        bool along_outer = !halo->is_wgrad && operand->access == ACCESS_MN_MAJOR;
        Size length = along_outer ? operand->view.outer : operand->view.channels;
        bool is_ragged = lowering->sizes->wants_generality ||
                         !size_divides(lowering_literal(lowering, 16 / halo->element_bytes), length);
        char name = "AB"[which];
        config_line(declaration, "int %c_UNIT = %d, %c_RAGGED = %d", name, operand->unit, name, is_ragged);
    }
    config_line(declaration,
                "int BUNDLE = %d, STRANDS = %d, GROUP_TILES = %d, PACK = %d, OWN_DEPTH = %d, OWN_WIDTH = %d",
                halo->bundle, halo->strands, halo->group_tiles, halo->pack, halo->own_depth, halo->own_width);
    for (int inner = 0; inner < rank; inner++)
        steps[inner] = (int)product_axis(halo->walked, rank - 1 - inner).pixel_step->value;
    declare_by_axis(declaration, "halo", rank, halo->extents);
    declare_by_axis(declaration, "step", rank, steps);
    if (halo->is_wgrad) {
        config_line(declaration, "int PAIRS = %d, RING = %d, FOLDED_TAPS = %d, TAP_PITCH = %d", halo->pairs,
                    halo->stages, halo->folded_taps,
                    halo->folded_taps > 1 ? (int)size_pin(halo->depth) / halo->folded_taps : 1);
        return;
    }
    config_line(declaration, "int TAPS_DOWN = %d, TAP_STEP = %d, TERMS = %d, KEPT_TERMS = %d", halo->taps_down,
                halo->taps_down > 1 ? (int)halo->walked->dilation[rank - 2]->value : 0, listed_terms(halo),
                kept_terms(halo));
    config_line(declaration, "bool RESTAGES = %s", boolean_text(halo->restages));
    config_line(declaration, "Access B_ACCESS = Access::%s", access_names[product->operands[ARGUMENT_B].access]);
}

static void declare(Writer *writer, const ProductKernel *product, Declaration *declaration) {
    const Lowering *lowering = writer->lowering;
    const Halo *halo = product->own;
    int rank = halo->walked->rank;
    declare_config(lowering, product, declaration);
    declaration->shape.blocks = size_multiply(halo->is_wgrad ? wgrad_blocks(halo) : halo->bundles, halo->shares);
    declaration->shape.may_start_early = true;

    for (int which = 0; which < 2; which++)
        declare_view(writer, &product->operands[which], which);
    declare_convolution(writer, &product->arithmetic, product->operands);
    parameter_begin_struct(writer, "Cells", "cells", 4);
    Size along[MAX_SPATIAL_RANK], turn[MAX_SPATIAL_RANK], rest = halo->shares;
    for (int inner = 0; inner < rank; inner++) {
        along[rank - 1 - inner] = halo->along[inner];
        turn[rank - 1 - inner] = size_times(size_modulo(rest, halo->along[inner]), cell_extent(rank, inner));
        rest = size_divide(rest, halo->along[inner]);
    }
    declare_per_axis(writer, "along", along, 4);
    declare_per_axis(writer, "extents", lowering->dag->accum->shape.extents + 1, 4);
    PARAMETER_MEMBERS(writer, "", 4, {"images", halo->walked->images}, {"count", halo->cells}, {"shares", halo->shares},
                      {"bundles", halo->bundles}, {"residues", halo->residues}, {"depth_tiles", halo->depth_tiles},
                      {"column_tiles", halo->column_tiles}, {"slabs", halo->slabs});
    declare_per_axis(writer, "turn", turn, 4);
    PARAMETER_MEMBERS(writer, "", 4, {"turn_images", rest});
    if (halo->is_wgrad)
        parameter_named_address(writer, "slices", product->fusion.stores.items[0].buffer);
}

const Mainloop halo_mainloop = {
    {NULL, "mainloop/halo.cuh"}, "run_halo", .has_tma = false, NULL, propose, fit, settle, declare};
