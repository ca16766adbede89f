/* Where in an output the wrong elements lie. The output is seen as matrices, one over another. */
#pragma once

#include "interp/convolve.h"
#include "support/tensor.h"
#include "support/text.h"

enum { MAP_ROWS = 16, MAP_COLUMNS = 64 };

typedef struct TileMap {
    int64_t rows, columns;           // of one matrix
    int64_t tile_rows, tile_columns; // elements in a tile
    int64_t cell_rows, cell_columns; // elements in a cell of the map, which is a whole number of tiles
    bool has_kernel_tiles;
    uint64_t wrong_cells[MAP_ROWS]; // a bit for each column
    int64_t first[2], last[2];      // the rows and the columns that hold the wrong elements
    int64_t widest_inside;          // the largest power of two whose whole square tiles hold one; 0 if none is wrong
} TileMap;

/* `tile` is the kernel's m and n if the output has accum's shape, else NULL. */
TileMap tile_map_create(const evt_tensor *output, const int *tile);

/* For an output of accum's shape, as one matrix: pixels by channels, or for wgrad, filters by all else. */
TileMap tile_map_of_convolution(const Conv *conv, const int *tile);

void tile_map_mark(TileMap *map, int64_t position);
void tile_map_merge(TileMap *map, const TileMap *other);

/* Whether for some size of tile there are whole ones, and only the partial ones at the edges have wrong elements. */
bool tile_map_is_wrong_at_edges(const TileMap *map);

/* Names the tile of the worst element, and draws the map. */
void tile_map_describe(Text *text, const TileMap *map, int64_t worst_position);
