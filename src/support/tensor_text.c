#include "support/tensor.h"
#include "support/text.h"

#include <inttypes.h>

const char *extents_text(Scope *scope, int rank, const int64_t *extents) {
    Text text = {scope};
    text_append(&text, "(");
    for (int axis = 0; axis < rank; axis++)
        text_printf(&text, "%s%" PRId64, axis ? ", " : "", extents[axis]);
    text_append(&text, rank == 1 ? ",)" : ")");
    return text_string(&text);
}
