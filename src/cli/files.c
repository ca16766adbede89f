#include "cli/files.h"

#include <string.h>
#include <sys/stat.h>

static const Archive *open_once(InputFiles *files, const char *path) {
    for (int i = 0; i < files->opened.count; i++)
        if (strcmp(files->opened.items[i]->file.path, path) == 0)
            return files->opened.items[i];
    Archive *archive = NEW(files->scope, Archive, 1);
    *archive = archive_open(files->scope, file_open(files->scope, path));
    PUSH(files->scope, files->opened, archive);
    return archive;
}

static bool is_file(const char *path) {
    struct stat status;
    return strcmp(path, "-") == 0 || (stat(path, &status) == 0 && !S_ISDIR(status.st_mode));
}

/* Both a path and a tensor's name may have colons. The path is the longest start of the text that names a file; if none
 * does, it is the whole, and opening it says what is wrong. */
static const char *path_of(Scope *scope, const char *text) {
    char *path = scope_printf(scope, "%s", text);
    while (!is_file(path) && strrchr(path, ':'))
        *strrchr(path, ':') = '\0';
    return is_file(path) ? path : text;
}

Filed filed_locate(InputFiles *files, Binding binding) {
    const char *path = path_of(files->scope, binding.value), *rest = binding.value + strlen(path);
    const Archive *archive = open_once(files, path);
    if (!*rest && archive->members.count == 1)
        return (Filed){binding.name, archive, archive->members.items};
    return (Filed){binding.name, archive, archive_require(files->scope, archive, *rest ? rest + 1 : binding.name)};
}

static const Archive *open_whole(InputFiles *files, const char *option, const char *text) {
    const Archive *archive = is_file(text) ? open_once(files, text) : NULL;
    if (!archive || !archive->has_names)
        fail(files->scope, EVT_ERROR_ARGUMENT,
             "%s takes NAME=VALUE, or a .safetensors or .npz file that exists, not '%s'", option, text);
    return archive;
}

static void refuse_if_found(Scope *scope, const char *option, const FiledList *found, Filed filed) {
    for (int i = 0; i < found->count; i++)
        if (strcmp(found->items[i].name, filed.name) == 0)
            fail(scope, EVT_ERROR_ARGUMENT, "both '%s' and '%s' have '%s': choose with %s %s=FILE",
                 found->items[i].archive->file.path, filed.archive->file.path, filed.name, option, filed.name);
}

FiledList filed_in_whole_files(InputFiles *files, const char *option, const Bindings *bindings,
                               const char *const *names, int count) {
    Scope *scope = files->scope;
    FiledList found = {0};
    for (int file = 0; file < bindings->count; file++) {
        if (!binding_is_whole_file(bindings->items[file]))
            continue;
        const Archive *archive = open_whole(files, option, bindings->items[file].value);
        Text wanted = {scope};
        bool has_any = false;
        for (int i = 0; i < count; i++) {
            Filed filed = {names[i], archive, archive_find(archive, names[i])};
            text_printf(&wanted, "%s%s", i ? ", " : "", names[i]);
            has_any |= filed.member != NULL;
            if (!filed.member || binding_find(bindings, filed.name))
                continue;
            refuse_if_found(scope, option, &found, filed);
            PUSH(scope, found, filed);
        }
        if (!has_any)
            archive_refuse(scope, archive->file.path, "has none of the names %s: choose with %s NAME=FILE:TENSOR",
                           text_string(&wanted), option);
    }
    return found;
}

StoredArray filed_read(Scope *scope, Report *report, Filed filed, evt_type asked) {
    StoredArray array = archive_read(scope, filed.archive, filed.member);
    if (array.type.kind == STORED_OPAQUE && (!array.type.own || array.type.own != asked)) {
        stored_settle_type(scope, &array, asked);
        report_note(report, "'%s' does not record its type, so its bits are taken for %s", array.label,
                    type_name(array.type.own));
    }
    return array;
}
