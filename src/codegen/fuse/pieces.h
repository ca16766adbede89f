/* Follows accum through the DAG, to find what the product's kernel can compute in its registers.
 *
 * That kernel visits each (batch, row, column) once. A fused node is a few pieces, each of which says which of the
 * node's elements is known at that point, and its value; together they cover the node exactly once. A view moves the
 * pieces' indices, a slice drops or narrows pieces, a concat joins their lists, and a map or a reduction combines
 * pieces whose indices agree. Nothing here matches a named pattern. */
#pragma once

#include "codegen/scalar/pull.h"

enum { MOST_PIECES = 8, MOST_PARTS = 4, MOST_BLOCKS = 16 };

/* One value of a digit of the column, as the first 32 of each head's 128 are. A piece that exists only there is
 * computed at all of that digit's values, as if they were this one, until a concat chooses among such pieces, or a
 * store passes over the other patches. */
typedef struct Block {
    const Index *digit; // NULL for a piece that exists throughout its window
    int64_t value;
} Block;

typedef struct Piece {
    Tuple at;
    const Expr *window; // the columns at which it exists
    int group;          // it is the same for this many columns, or WHOLE_TILE
    const Expr *value;
    Block block;
} Piece;
typedef LIST(Piece) Pieces;

/* One digit of accum's column is taken out of the iteration, so that a thread sees all of its values at once. */
typedef struct Parts {
    int count;
    Size distance; // the digit's stride
    int run;       // PART_RUN in kernels/mainloop/tiles.cuh
} Parts;

/* A piece of a reduction that each tile can only start. */
typedef struct Partial {
    const Node *node;
    const KernelReduction *reduction;
    Tuple at;
    const Index *rest; // numbers the reduced digits that a tile does not sum over
    Size rest_count;
} Partial;

/* The tiles that a mainloop offers. */
typedef struct Widths {
    unsigned bits;                 // bit w: 64 w columns of accumulators
    int least_across, most_across; // tiles of a cluster that may share rows; 0 if none may
    int part_granule;              // if not 0, boxes of B start only at its multiples
} Widths;

typedef struct Fuser {
    Lowering *lowering;
    Puller *puller;
    Parts parts;
    Parts wanted;    // by a node that was cut for lack of them
    unsigned widths; // bit w: a tile of 64 w accumulator columns would do
    const Widths *offered;
    bool wants_cluster, spans_cluster; // for whole rows that are wider than a tile
    bool takes_blocks, wants_blocks;
    const Expr *batch, *row, *column;
    ExprList row_tests; // which a row must pass to exist, beside being below m
    Pieces *pieces;     // by node id; none if the node is not fused
    LIST(Partial) partials;
    bool *is_deferred; // by node id: a reduction that a kernel of rows does better alone
} Fuser;

/* Each of these fills the node's pieces, or returns why it cannot. Its operands that need accum are fused. */
const char *fuse_map(Fuser *fuser, const Node *node, Pieces *result);
const char *fuse_view(Fuser *fuser, const Node *node, Pieces *result);
const char *fuse_concat(Fuser *fuser, const Node *node, Pieces *result);
const char *fuse_reduce(Fuser *fuser, const Node *node, Pieces *result); // or adds partials, and no pieces
const char *fuse_top(Fuser *fuser, const Node *node, Pieces *result);
const char *fuse_gather(Fuser *fuser, const Node *node, Pieces *result); // or adds partials

/* fuse_blocks.c. Adds the piece's blocks whose index along `axis` lies in [begin, end), if that is made of blocks. */
bool blocks_slice(Fuser *fuser, const Piece *piece, int axis, Size begin, Size end, Size extent, Pieces *result);

/* Whether a piece in `block` may read one in `other`. If they are a pair of neighbours, asks for them as parts. */
bool blocks_meet(Fuser *fuser, Block block, Block other);

/* Makes one piece of each set of blocks that covers its digit, at even steps along the concat's axis. */
void blocks_merge(Fuser *fuser, const Node *concat, Pieces *pieces);

/* Whether a patch is in the piece's block; or NULL if a patch may be so only in part. */
const Expr *block_test(Fuser *fuser, const Piece *piece);

bool pieces_have_blocks(const Pieces *pieces);

/* A reduction of pieces that have the shape of a node's first operand, on behalf of that node. */
typedef struct Reducing {
    const Node *node;
    const Pieces *pieces;
    Reducer reducer;
    unsigned axes;
    const Index *place; // of the results along those axes
    int count;          // see KernelReduction
} Reducing;

const char *fuse_reducing(Fuser *fuser, const Reducing *reducing, Pieces *result);

/* NULL if there is none that is known at those columns. */
const Piece *find_piece(const Pieces *pieces, const Tuple *at, int rank, const Expr *window);

/* By node id: whether the kernel leaves partial results of it. */
bool *fuser_find_partials(const Fuser *fuser);

/* Asks for the digit (column / distance) % count as parts, if the mainloops can deliver that. */
void fuser_want_parts(Fuser *fuser, Size distance, Size count);

/* The first column of a window. */
Size window_begin(const Expr *window);
