#include "support/words.h"

#include "support/suggest.h"
#include "support/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

const char *choices_text(Scope *scope, Choices choices) {
    Text text = {scope};
    for (int i = 0; i < choices.count; i++)
        if (choices.names[i])
            text_printf(&text, "%s%s", text.length ? "|" : "", choices.names[i]);
    return text_string(&text);
}

void refuse_value(Scope *scope, const char *option, const char *expected, const char *text) {
    fail(scope, EVT_ERROR_ARGUMENT, "%s takes %s, not '%s'", option, expected, text);
}

int read_choice(Scope *scope, const char *option, Choices choices, const char *word) {
    Suggestion suggestion = {word};
    for (int i = 0; i < choices.count; i++) {
        if (choices.names[i] && strcasecmp(word, choices.names[i]) == 0)
            return i;
        if (choices.names[i])
            suggestion_consider(&suggestion, choices.names[i]);
    }
    fail(scope, EVT_ERROR_ARGUMENT, "%s takes %s, not '%s'%s", option, choices_text(scope, choices), word,
         suggestion_text(scope, &suggestion));
}

bool read_whole(const char **text, uint64_t limit, uint64_t *whole) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *whole = strtoull(*text, &end, 10);
    *text = end;
    return errno == 0 && *whole <= limit;
}

int read_extents(const char *text, uint64_t limit, uint64_t *extents, int capacity) {
    for (int count = 0; count < capacity && read_whole(&text, limit, &extents[count]); text++) {
        count++;
        if (*text != 'x' && *text != 'X')
            return *text ? 0 : count;
    }
    return 0;
}
