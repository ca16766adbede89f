#include "support/suggest.h"

#include <string.h>

enum { LONGEST = 40 };

static int least(int left, int right) { return left < right ? left : right; }

static bool same_letter(char left, char right) { return (left | 0x20) == (right | 0x20); }

/* Insertions, deletions, replacements and swaps of neighbours. Letter case is free. */
static int edit_distance(const char *from, int rows, const char *to, int columns) {
    int table[LONGEST + 1][LONGEST + 1] = {{0}};
    for (int row = 0; row <= rows; row++)
        for (int column = 0; column <= columns; column++) {
            int best = row + column;
            if (row && column) {
                best = least(table[row - 1][column], table[row][column - 1]) + 1;
                best = least(best, table[row - 1][column - 1] + !same_letter(from[row - 1], to[column - 1]));
            }
            if (row > 1 && column > 1 && from[row - 1] == to[column - 2] && from[row - 2] == to[column - 1])
                best = least(best, table[row - 2][column - 2] + 1);
            table[row][column] = best;
        }
    return table[rows][columns];
}

void suggestion_consider(Suggestion *suggestion, const char *candidate) {
    size_t length = strlen(suggestion->misspelt), candidate_length = strlen(candidate);
    if (length > LONGEST || candidate_length > LONGEST)
        return;
    int distance = edit_distance(suggestion->misspelt, (int)length, candidate, (int)candidate_length);
    if (distance <= (int)(length + 1) / 3 && (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = candidate;
        suggestion->distance = distance;
    }
}

const char *suggestion_text(Scope *scope, const Suggestion *suggestion) {
    return suggestion->nearest ? scope_printf(scope, "; did you mean '%s'?", suggestion->nearest) : "";
}
