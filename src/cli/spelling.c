#include "cli/spelling.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_WORD = 64 };

static int least(int left, int right) { return left < right ? left : right; }
static bool same_letter(char left, char right) { return tolower((unsigned char)left) == tolower((unsigned char)right); }

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn one word into the other. */
static int edit_distance(const char *from, int from_length, const char *to, int to_length) {
    int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= from_length; i++) {
        for (int j = 0; j <= to_length; j++) {
            cost[i][j] = i + j;
            if (i > 0 && j > 0)
                cost[i][j] = least(least(cost[i - 1][j], cost[i][j - 1]) + 1,
                                   cost[i - 1][j - 1] + !same_letter(from[i - 1], to[j - 1]));
            if (i > 1 && j > 1 && same_letter(from[i - 1], to[j - 2]) && same_letter(from[i - 2], to[j - 1]))
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[from_length][to_length];
}

void spelling_consider(Spelling *spelling, const char *candidate) {
    int length = (int)strlen(spelling->word), candidate_length = (int)strlen(candidate);
    if (length > LONGEST_WORD || candidate_length > LONGEST_WORD)
        return;
    int distance = edit_distance(spelling->word, length, candidate, candidate_length);
    if (distance <= length / 3 && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

const char *spelling_advice(Scope *scope, const Spelling *spelling) {
    return spelling->nearest ? scope_printf(scope, "; did you mean '%s'?", spelling->nearest) : "";
}
