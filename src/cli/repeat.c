#include "cli/repeat.h"

#include "cli/options.h"
#include "support/text.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

static void push_option(Scope *scope, Words *words, const char *name, const char *value) {
    bool looks_like_option = value && strncmp(value, "--", 2) == 0;
    PUSH(scope, *words, looks_like_option ? scope_printf(scope, "%s=%s", name, value) : name);
    if (value && !looks_like_option)
        PUSH(scope, *words, value);
}

static bool can_be_named_again(const char *path) {
    struct stat status;
    return path && *path != '-' && strncmp(path, "/dev/", 5) != 0 && stat(path, &status) == 0 &&
           S_ISREG(status.st_mode);
}

Words check_words(Scope *scope, const Settings *settings, const char *program, const char *const *left_out, int count) {
    Words words = {0};
    if (can_be_named_again(settings->program_path))
        PUSH(scope, words, settings->program_path);
    else
        push_option(scope, &words, "-e", program);
    for (int i = 0; i < settings->given.count; i++) {
        GivenOption given = settings->given.items[i];
        bool kept = strcmp(given.option->name, "--expression") != 0;
        for (int j = 0; j < count; j++)
            kept &= strcmp(given.option->name, left_out[j]) != 0;
        if (kept)
            push_option(scope, &words, given.option->name, given.value);
    }
    return words;
}

static void append_word(Text *line, const char *word) {
    bool is_plain = *word;
    for (const char *letter = word; *letter; letter++)
        is_plain &= isalnum((unsigned char)*letter) || strchr("_-+=.,:/@%", *letter);
    text_append(line, line->length ? " " : "");
    text_append(line, is_plain ? "" : "'");
    for (; *word; word++)
        text_append(line, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    text_append(line, is_plain ? "" : "'");
}

const char *check_command_line(Scope *scope, const Settings *settings, const Words *words) {
    Text line = {scope};
    append_word(&line, settings->executable);
    append_word(&line, check_command.name);
    for (int i = 0; i < words->count; i++)
        append_word(&line, words->items[i]);
    return text_string(&line);
}
