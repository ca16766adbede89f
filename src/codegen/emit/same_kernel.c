#include "codegen/emit/same_kernel.h"

#include "support/map.h"

#include <ctype.h>
#include <string.h>

typedef struct Renamer {
    Text result;
    Map numbers;
    int count;
} Renamer;

static bool is_in_word(char character) { return isalnum((unsigned char)character) || character == '_'; }

static void append_number(Renamer *renamer, const char *word, size_t length) {
    void **number = map_slot(&renamer->numbers, word, length);
    if (!*number)
        *number = scope_printf(renamer->result.scope, "$%d$", renamer->count++);
    text_append(&renamer->result, *number);
}

static void append_renamed(Renamer *renamer, const char *text, const char *kernel, bool is_fields) {
    for (bool follows_p = false; *text;) {
        size_t length = 0;
        while (is_in_word(text[length]))
            length++;
        bool is_name = is_fields ? text[length] == ';'
                                 : follows_p || (text[0] == 'v' && isdigit((unsigned char)text[1])) ||
                                       (length == strlen(kernel) && strncmp(text, kernel, length) == 0);
        follows_p = !is_name && strncmp(text, "p.", 2) == 0;
        if (length && is_name) {
            append_number(renamer, text, length);
        } else {
            length += !length || follows_p;
            text_append_bytes(&renamer->result, text, length);
        }
        text += length;
    }
}

const char *kernel_without_names(Scope *scope, const char *name, const char *fields, const char *code) {
    Renamer renamer = {{scope}, {scope}};
    append_renamed(&renamer, fields, name, true);
    append_renamed(&renamer, code, name, false);
    return text_string(&renamer.result);
}
