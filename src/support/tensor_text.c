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

void tensor_require_like(Scope *scope, const evt_tensor *tensor, const evt_tensor *expected) {
    bool is_like = tensor->type == expected->type && tensor->rank == expected->rank;
    for (int axis = 0; is_like && axis < tensor->rank; axis++)
        is_like = tensor->shape[axis] == expected->shape[axis];
    if (!is_like)
        fail(scope, EVT_ERROR_ARGUMENT, "'%s' is %s of shape %s, but must be %s of shape %s", tensor->name,
             type_name(tensor->type), extents_text(scope, tensor->rank, tensor->shape), type_name(expected->type),
             extents_text(scope, expected->rank, expected->shape));
}
