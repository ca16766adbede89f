/* One program on one problem with one configuration. It points only at constants, so forks can share it. */
#pragma once

#include "check/check.h"
#include "check/placement.h"
#include "fuzz/conv_case.h"

enum { MOST_STATEMENTS = 96, NAME_BYTES = 8, STATEMENT_BYTES = 240 };

/* Begins the names of inputs that are joined to A or B, and have its type. */
#define OPERAND_PART_LETTER 'W'

/* The input that a ragged product's offsets come from. Its declaration begins with the number of groups. */
#define OFFSETS_NAME "ends"

typedef enum Role {
    ROLE_INPUT,
    ROLE_TRANSFORM,
    ROLE_VALUE,
    ROLE_OPERAND,  // declares the shape of A or B, whose type and placement are still the case's
    ROLE_PRODUCT,  // assigns accum
    ROLE_CONTENTS, // declares an output that is written in part
    ROLE_STORE,    // has that output's name, and a text such as "[slots] = value"
} Role;

typedef struct Statement {
    Role role;
    char name[NAME_BYTES];
    evt_type type;              // of the declaration or annotation; may be unset
    char text[STATEMENT_BYTES]; // a declaration's extents, or else the expression
    bool is_output;
    evt_type stored_type;      // an output's, as an option
    char in_place[NAME_BYTES]; // the input that an output overwrites
    bool is_prepared;          // an input that is, if B is
    Placement placement;       // an input's or an output's
} Statement;

typedef struct FuzzCase {
    int statement_count;
    Statement statements[MOST_STATEMENTS]; // those that no output needs are left out of the program
    bool has_f16_accum;
    GemmSizes gemm;
    Raggedness ragged; // with `groups`, what the author is to write; the program alone says what the case is
    int groups;
    bool is_packed, is_scaled; // likewise: B holds words, and the product has scales
    ConvCase conv;
    evt_type types[2]; // of A and B
    Placement placements[2];
    bool prepares_b;
    evt_options options; // but for the types, the prepared names and the convolution
    unsigned fills;
    uint64_t seed; // of the data and the simulator
} FuzzCase;

extern const char *const operand_names[2];

void statement_set_text(Statement *statement, const char *text);

/* The first of that role and name, or NULL. */
Statement *case_find(const FuzzCase *fuzz_case, Role role, const char *name);

/* The shape of A, B or CONV_ACCUM in the product, as that of a tensor with nothing else set. */
evt_tensor case_shape(const FuzzCase *fuzz_case, int place);

bool continues_name(char letter);

/* Whether `name` is a whole word of the text. Returns where, or NULL. */
const char *find_name(const char *text, const char *name);

/* Removes the statements that no output needs. */
void case_prune(FuzzCase *fuzz_case);

/* One line, with semicolons. */
const char *case_program(Scope *scope, const FuzzCase *fuzz_case);

/* All but the device. Fails if the case is not well formed. The arguments have no data. */
CheckRequest case_request(Scope *scope, const FuzzCase *fuzz_case);

/* The request's arguments at made-up addresses that are placed as the checker would place them: enough to plan. */
evt_tensor *request_addressed_arguments(Scope *scope, const CheckRequest *request);

/* The options of `evtc check` that run the case, all but the device. */
const char *case_check_options(Scope *scope, const FuzzCase *fuzz_case);
