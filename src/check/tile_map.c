#include "check/tile_map.h"

#include <inttypes.h>

enum { WIDEST_TILE = 256 };

static int64_t parts_in(int64_t length, int64_t part) { return length > part ? (length + part - 1) / part : 1; }

/* Without a kernel's tiles it is a power of two, so that it suits the tiles that a kernel is likely to have. */
static int64_t cell_size(const TileMap *map, int64_t length, int64_t tile, int64_t most_cells) {
    int64_t tiles = parts_in(parts_in(length, tile), most_cells), power = 1;
    while (power < tiles)
        power *= 2;
    return tile * (map->has_kernel_tiles ? tiles : power);
}

static TileMap map_of_matrix(int64_t rows, int64_t columns, const int *tile) {
    TileMap map = {.rows = rows,
                   .columns = columns,
                   .tile_rows = tile ? tile[0] : 1,
                   .tile_columns = tile ? tile[1] : 1,
                   .has_kernel_tiles = tile != NULL,
                   .first = {rows, columns}};
    map.cell_rows = cell_size(&map, rows, map.tile_rows, MAP_ROWS);
    map.cell_columns = cell_size(&map, columns, map.tile_columns, MAP_COLUMNS);
    return map;
}

TileMap tile_map_create(const evt_tensor *output, const int *tile) {
    return map_of_matrix(output->rank > 1 ? output->shape[output->rank - 2] : 1,
                         output->rank > 0 ? output->shape[output->rank - 1] : 1, tile);
}

TileMap tile_map_of_convolution(const Conv *conv, const int *tile) {
    int64_t filters = conv->groups * conv->filters;
    if (conv->kind == EVT_CONV_WGRAD)
        return map_of_matrix(filters, conv_taps(conv) * conv->channels, NULL);
    // Each group, and each residue of a strided dgrad, has tiles of its own, which are no rectangles of this matrix.
    bool has_tiles = conv->groups == 1;
    if (conv->kind == EVT_CONV_FPROP)
        return map_of_matrix(conv_output_pixels(conv), filters, has_tiles ? tile : NULL);
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++)
        has_tiles &= conv->axes[axis].stride == 1;
    return map_of_matrix(conv_input_pixels(conv), conv->groups * conv->channels, has_tiles ? tile : NULL);
}

static void extend(TileMap *map, const int64_t *first, const int64_t *last) {
    for (int axis = 0; axis < 2; axis++) {
        map->first[axis] = first[axis] < map->first[axis] ? first[axis] : map->first[axis];
        map->last[axis] = last[axis] > map->last[axis] ? last[axis] : map->last[axis];
    }
}

/* An axis of one element has no edge. */
static bool is_in_whole_tile(int64_t place, int64_t length, int64_t tile) {
    return length == 1 || place < length / tile * tile;
}

static bool is_inside(const TileMap *map, int64_t row, int64_t column, int64_t tile) {
    return tile <= WIDEST_TILE && is_in_whole_tile(row, map->rows, tile) &&
           is_in_whole_tile(column, map->columns, tile);
}

void tile_map_mark(TileMap *map, int64_t position) {
    int64_t row = position / map->columns % map->rows, column = position % map->columns;
    map->wrong_cells[row / map->cell_rows] |= (uint64_t)1 << column / map->cell_columns;
    extend(map, (int64_t[]){row, column}, (int64_t[]){row, column});
    for (int64_t tile = map->widest_inside ? 2 * map->widest_inside : 1; is_inside(map, row, column, tile); tile *= 2)
        map->widest_inside = tile;
}

void tile_map_merge(TileMap *map, const TileMap *other) {
    for (int row = 0; row < MAP_ROWS; row++)
        map->wrong_cells[row] |= other->wrong_cells[row];
    extend(map, other->first, other->last);
    map->widest_inside = other->widest_inside > map->widest_inside ? other->widest_inside : map->widest_inside;
}

bool tile_map_is_wrong_at_edges(const TileMap *map) {
    return map->widest_inside > 0 && is_inside(map, 0, 0, 2 * map->widest_inside);
}

static void describe_extent(Text *text, const TileMap *map) {
    static const char *const names[] = {"rows", "columns"};
    const int64_t lengths[] = {map->rows, map->columns};
    const char *opening = "  within    ";
    for (int axis = 0; axis < 2; axis++)
        if (map->first[axis] < map->last[axis] && map->last[axis] - map->first[axis] < lengths[axis] / 2) {
            text_printf(text, "%s%s %" PRId64 " to %" PRId64, opening, names[axis], map->first[axis], map->last[axis]);
            opening = ", and ";
        }
    text_append(text, *opening == ',' ? "\n" : "");
}

void tile_map_describe(Text *text, const TileMap *map, int64_t worst_position) {
    int64_t row = worst_position / map->columns % map->rows, column = worst_position % map->columns;
    if (map->has_kernel_tiles)
        text_printf(text,
                    "  tile      (%" PRId64 ", %" PRId64 ") of the %" PRId64 "x%" PRId64 " tiles, at row %" PRId64
                    " and column %" PRId64 " within it\n",
                    row / map->tile_rows, column / map->tile_columns, map->tile_rows, map->tile_columns,
                    row % map->tile_rows, column % map->tile_columns);
    if (map->rows * map->columns == 1)
        return;
    describe_extent(text, map);
    text_printf(text, "  map       each mark is %" PRId64 "x%" PRId64 " elements: x has wrong ones, X the worst\n",
                map->cell_rows, map->cell_columns);
    for (int64_t down = 0; down < parts_in(map->rows, map->cell_rows); down++) {
        text_append(text, "            ");
        for (int64_t across = 0; across < parts_in(map->columns, map->cell_columns); across++) {
            bool is_worst = down == row / map->cell_rows && across == column / map->cell_columns;
            text_append(text, is_worst ? "X" : map->wrong_cells[down] >> across & 1 ? "x" : ".");
        }
        text_append(text, "\n");
    }
}
