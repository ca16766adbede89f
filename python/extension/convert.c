/* Between Python's values and those of evtc.h. */
#include "extension.h"

#include <string.h>

PyObject *raise_error(const evt_error *error) {
    PyObject *module = PyImport_ImportModule("evtc._error");
    PyObject *message =
        module ? PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace") : NULL;
    PyObject *exception =
        message ? PyObject_CallMethod(module, "error_at", "Oiii", message, error->line, error->column, error->status)
                : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(message);
    Py_XDECREF(module);
    return NULL;
}

int read_program(PyObject *capsule, void *program) {
    return (*(evt_program **)program = PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE)) != NULL;
}

int read_plan(PyObject *capsule, void *plan) {
    return (*(evt_plan **)plan = PyCapsule_GetPointer(capsule, PLAN_CAPSULE)) != NULL;
}

int read_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

bool store_number(const evt_tensor *scalar, PyObject *number) {
    int overflow = 1;
    long long whole = PyLong_Check(number) ? PyLong_AsLongLongAndOverflow(number, &overflow) : 0;
    double real = overflow ? PyFloat_AsDouble(number) : 0;
    if (PyErr_Occurred())
        return false;
    evt_error error;
    if (overflow ? evt_scalar_store(scalar, real, &error) : evt_scalar_store_integer(scalar, whole, &error))
        return raise_error(&error);
    return true;
}

PyObject *extents_tuple(const int64_t *extents, int rank) {
    PyObject *tuple = PyTuple_New(rank);
    for (int axis = 0; tuple && axis < rank; axis++) {
        PyObject *extent = PyLong_FromLongLong(extents[axis]);
        if (!extent || PyTuple_SetItem(tuple, axis, extent) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static bool read_extents(PyObject *tuple, int rank, int64_t *extents) {
    for (int axis = 0; axis < rank && axis < EVT_MAX_RANK; axis++) { // the library refuses a higher rank by name
        PyObject *item = PyTuple_GetItem(tuple, axis);
        extents[axis] = item ? PyLong_AsLongLong(item) : -1;
        if (PyErr_Occurred())
            return false;
    }
    return true;
}

bool read_view(PyObject *view, evt_tensor *tensor) {
    PyObject *data, *shape, *strides;
    int gpu, type;
    if (!PyArg_ParseTuple(view, "sOiiO!O!", &tensor->name, &data, &gpu, &type, &PyTuple_Type, &shape, &PyTuple_Type,
                          &strides))
        return false;
    tensor->memory = gpu < 0 ? EVT_HOST : EVT_DEVICE;
    tensor->type = (evt_type)type;
    tensor->rank = (int32_t)PyTuple_Size(shape);
    if (PyBytes_Check(data))
        tensor->data = PyBytes_AsString(data);
    else if (!read_address(data, &tensor->data))
        return false;
    return read_extents(shape, tensor->rank, tensor->shape) && read_extents(strides, tensor->rank, tensor->strides);
}

/* Zeroed room for as many items as the tuple has, or NULL if it raised. */
static void *allocate_for(PyObject *tuple, size_t item_size, size_t *count) {
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0)
        return NULL;
    *count = (size_t)size;
    void *items = PyMem_Calloc(*count, item_size);
    return items ? items : PyErr_NoMemory();
}

const char **read_names(PyObject *tuple) {
    size_t count = 0;
    const char **names = allocate_for(tuple, sizeof *names, &count);
    for (size_t i = 0; names && i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "s", &names[i])) {
            PyMem_Free((void *)names);
            return NULL;
        }
    return names;
}

int read_tensors(PyObject *views, void *result) {
    Tensors *tensors = result;
    if (views)
        tensors->items = allocate_for(views, sizeof *tensors->items, &tensors->count);
    bool ok = views && tensors->items;
    for (size_t i = 0; ok && i < tensors->count; i++)
        ok = read_view(PyTuple_GetItem(views, (Py_ssize_t)i), &tensors->items[i]);
    if (!ok)
        PyMem_Free(tensors->items);
    return ok ? Py_CLEANUP_SUPPORTED : 0;
}

#define THREE(array) &(array)[0], &(array)[1], &(array)[2]

static bool read_convolution(PyObject *fields, evt_convolution *convolution) {
    return PyArg_ParseTuple(fields, "iiii(iii)(iii)(iii)(iii)(lll)", &convolution->kind, &convolution->mode,
                            &convolution->groups, &convolution->interleave, THREE(convolution->pad_before),
                            THREE(convolution->pad_after), THREE(convolution->stride), THREE(convolution->dilation),
                            THREE(convolution->extents));
}

static bool read_settings(PyObject *settings, evt_options *options) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(settings); i++) {
        const char *name, *value;
        evt_error error;
        if (!PyArg_ParseTuple(PyTuple_GetItem(settings, i), "ss", &name, &value))
            return false;
        if (evt_options_set(options, name, value, &error))
            return raise_error(&error);
    }
    return true;
}

int read_options(PyObject *fields, void *result) {
    evt_options *options = result;
    if (!fields) {
        PyMem_Free((void *)options->types);
        return 0;
    }
    *options = (evt_options){.size = sizeof *options};
    PyObject *pairs, *settings, *convolution;
    if (!PyArg_ParseTuple(fields, "OiiO!Oz", &pairs, &options->dtype, &options->arch, &PyTuple_Type, &settings,
                          &convolution, &options->repacked) ||
        !read_settings(settings, options) ||
        (convolution != Py_None && !read_convolution(convolution, &options->convolution)))
        return 0;
    evt_named_type *types = allocate_for(pairs, sizeof *types, &options->type_count);
    options->types = types;
    bool ok = types != NULL;
    for (size_t i = 0; ok && i < options->type_count; i++)
        ok = PyArg_ParseTuple(PyTuple_GetItem(pairs, (Py_ssize_t)i), "si", &types[i].name, &types[i].type);
    if (!ok)
        PyMem_Free(types);
    return ok ? Py_CLEANUP_SUPPORTED : 0;
}
