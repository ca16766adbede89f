/* A and B as a mainloop reads them: the caller's own memory if it can, else a copy that a general kernel prepares. */
#pragma once

#include "codegen/emit/writer.h"
#include "codegen/product/arithmetic.h"

typedef enum Access { ACCESS_K_MAJOR, ACCESS_MN_MAJOR, ACCESS_ELEMENTS } Access; // as in copies.cuh
extern const char *const access_names[];

/* "Rows" are m or n. Strides count elements. A batch reads the layer that its digits give, by their weights. */
typedef struct Matrix {
    Size rows, row_stride, k_stride; // row_stride is NULL if the rows have none
    Size layers, layer_stride, layer_weights[EVT_MAX_RANK];
    Size start, depth; // its first element in the buffer, and its k
} Matrix;

/* A convolution's tensor, as in convolution_points.cuh, but with the spatial axes outermost first. */
typedef struct View {
    Size outer, channels, extents[MAX_SPATIAL_RANK];
    Size outer_stride, channel_stride, group_stride, strides[MAX_SPATIAL_RANK];
} View;

/* How an operand's segments follow each other. Along k, both operands have them, and each is a whole number of steps.
 */
typedef enum Join { JOIN_NONE, JOIN_ROWS, JOIN_DEPTH } Join;

/* Row r of the product, or its k = r if the operand is MN-major, is line places[start + r stride] of `extent`. */
typedef struct Gather {
    const Buffer *places; // i32 or i64; NULL if the rows are not gathered
    Size start, stride, extent;
} Gather;

typedef struct Operand {
    const Buffer *buffer;
    Access access;
    int unit;   // bytes that one load takes
    Size pitch; // between the lines that one copy reads, in elements
    Matrix matrix;
    View view;
    struct Operand *next; // a further segment, which has the same access, unit and layers' weights
    Join join;
    Gather gather;
} Operand;

static inline int operand_segments(const Operand *operand) {
    int count = 0;
    for (; operand; operand = operand->next)
        count++;
    return count;
}

typedef struct OperandRequest {
    Lowering *lowering;
    const Arithmetic *arithmetic;
    int which;        // ARGUMENT_A or ARGUMENT_B
    Size row_granule; // boxes of rows start at multiples of it
    GeneralKernelList *preparations;
    bool by_tma;
    bool may_gather_rows, may_gather_k;
    bool reads_often;   // which is why it may not gather rows
    bool clips_groups;  // along k, itself, from lines that run along k
    int least_unit;     // in bytes: lines that are aligned to less are copied. 16 unless it is given
    bool spares_copies; // the product is so short that slower loads cost less
    bool by_elements;   // any strides will do
    int line_bytes;     // a stem's lines start at multiples of it
} OperandRequest;

/* Short lines along m or n are slow for TMA once this many rows read them. Up to so few steps, a copy does not pay. */
enum { FEWEST_CROWDING = 1024, FEW_STEPS = 8 };

/* Each sets the operand as the caller has it. It returns why the mainloop cannot read that, if it cannot. */
const char *matrix_in_place(const OperandRequest *request, Operand *operand);
const char *convolution_in_place(const OperandRequest *request, Operand *operand);

static inline const char *operand_in_place(const OperandRequest *request, Operand *operand) {
    return (request->lowering->dag->convolution ? convolution_in_place : matrix_in_place)(request, operand);
}

/* That, or else a copy. */
Operand matrix_operand(const OperandRequest *request);
Operand convolution_operand(const OperandRequest *request);

/* The same for both operands, by their requests. Where they are joined along k, it counts the steps again. */
void operands_find(const OperandRequest *requests, Operand *operands, Arithmetic *arithmetic);

/* How many different matrices a GEMM's operand has; the layers of a copy of those; and its element in one of them and a
 * row, at k = 0. */
Size matrix_count(const Lowering *lowering, int which);
Matrix matrix_of_copies(const Lowering *lowering, int which, int planes);
Tuple matrix_element(Lowering *lowering, int which, const Index *matrix, const Index *row);

/* A copy, of an operand that lies as `from` says. */
Operand matrix_copy(const OperandRequest *request, const Matrix *from, const char *reason);

/* The parameter `joins`, of segments.cuh, if there are several segments. */
void declare_joins(Writer *writer, const Arithmetic *arithmetic, const Operand *operands);

/* As in segments.cuh; nothing if it has no places. */
void declare_gather(Writer *writer, const Gather *gather, const char *name);

/* Each declares the parameter `a` or `b`, for loads by address; and `a_more` or `b_more` for further segments. */
void declare_matrix(Writer *writer, const Operand *operand, int which);
void declare_view(Writer *writer, const Operand *operand, int which);

/* An array of three that has w first, from a size for each spatial axis. */
void declare_per_axis(Writer *writer, const char *member, const Size *sizes, int bytes);

/* For loads by TMA, of `box_rows` in one copy. */
TensorMapRecipe matrix_map(const Lowering *lowering, const Operand *operand, int box_rows);
TensorMapRecipe convolution_map(const Lowering *lowering, const Arithmetic *arithmetic, const Operand *operand,
                                int which, int box_rows);

/* The parameters that say where a tile's part of the operands is: `layers`, of layers.cuh, or `convolution`, of
 * taps.cuh. */
void declare_layers(Writer *writer, const Operand *operands);
void declare_convolution(Writer *writer, const Arithmetic *arithmetic, const Operand *operands);

static inline void declare_places(Writer *writer, const Arithmetic *arithmetic, const Operand *operands) {
    if (writer->lowering->dag->convolution)
        declare_convolution(writer, arithmetic, operands);
    else
        declare_layers(writer, operands);
}

/* What both kinds share. */

/* Why the operand's values are not in the caller's memory as the mainloop multiplies them; NULL if they are. */
const char *operand_conversion(const OperandRequest *request);

/* Whether TMA, or loads of `unit` bytes, can step by this stride. */
bool is_pitch(const Lowering *lowering, const Buffer *buffer, Size stride, int unit);

static inline int least_unit(const OperandRequest *request) { return request->least_unit ? request->least_unit : 16; }

bool may_be_mn_major(const OperandRequest *request);

/* `elements` of the type, rounded up to a multiple of `bytes`. */
Size padded_elements(Size elements, evt_type type, int bytes);

/* An element of a copy: the operand's element `at`, or zero. */
typedef struct CopiedElement {
    Tuple at;
    ExprList clamps; // in `at`; where one of them moves its index, zero is stored
    bool is_zero;
} CopiedElement;

/* A kernel that stores its sources side by side at `offset`, for each value of `element`. There is one, or they make
 * whole vectors. */
typedef struct Preparation {
    const char *reason;
    const Expr *element;
    const Index *offset;
    Size plane_stride; // between the parts of a split operand
    LIST(CopiedElement) sources;
} Preparation;

/* How many elements of a copy make 16 bytes; or 1 if they are not simply the caller's, and so may be long to compute.
 */
int preparation_run(const OperandRequest *request);

/* Adds a source for each element of the `run` that is numbered by `at` along that axis. The axis has `extent` elements,
 * from `first` on. */
void preparation_add_run(Exprs *exprs, Preparation *preparation, Tuple at, int axis, int run, const Index *first,
                         Size extent);

/* Adds the kernel, and returns its buffer, which holds `count` elements for each plane. */
const Buffer *add_preparation(const OperandRequest *request, const Preparation *preparation, Size count);

/* The operand for a mainloop that takes any strides: the caller's, or its values in C order. Sets the strides. */
const Buffer *operand_in_any_layout(const OperandRequest *request, Size *strides);

/* Of a tensor of that shape in C order. */
void dense_strides(Sizes *sizes, const Shape *shape, Size *strides);

/* A map of the operand's buffer with the 128-byte swizzle; its axes are still to be set. */
TensorMapRecipe operand_map(const Lowering *lowering, const Operand *operand, int rank);
void map_set_axis(TensorMapRecipe *map, int axis, Size extent, Size stride_elements, int box);

/* Makes the box as long as what whole ones leave of `extent`. */
void map_shorten_last_box(TensorMapRecipe *map, int axis, Size extent);

/* `place` is an integer for each of the kernel's elements. Unless it is a plain load, the kernel is made to store it.
 * The extent is left unset. */
Gather gather_from(Lowering *lowering, GeneralKernel kernel, const Expr *place, GeneralKernelList *preparations);

bool is_gathered_along_k(const Lowering *lowering, int which);
