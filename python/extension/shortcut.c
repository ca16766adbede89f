/* Repeats a call on PyTorch tensors without running any Python.
 *
 * The package makes each kind of call once the long way, with every check, and files a shortcut under the call's
 * fingerprint: its names, types, devices, shapes, strides and alignments. A later call with that fingerprint differs
 * only in addresses and numbers. Whatever is unusual has no fingerprint, and goes the long way again. */
#include "extension.h"

#include "dlpack.h"

#include <string.h>

#define SHORTCUT_CAPSULE "evtc.shortcut"

enum { MOST_VALUES = 32, WORDS_PER_VALUE = 3 + 2 * EVT_MAX_RANK, NEW_OUTPUT = -1 };

/* A number's type depends on no more than which of these it is. */
enum { A_FLOAT = -1, A_SMALL_INTEGER = -2, A_LARGE_INTEGER = -3, SMALL_INTEGERS = 1 << 24 };

/* A tensor whose storage was freed has only its offset for an address. No GPU's memory lies so low. */
#define LOWEST_ADDRESS ((uintptr_t)1 << 33)

/* One of PyTorch's C functions without arguments, to be called without Python's machinery. */
typedef struct Direct {
    PyCFunction function;
    PyObject *self;
} Direct;

static struct {
    const DlpackExchange *exchange; // NULL if there are no shortcuts
    PyObject *tensor_type, *parameter_type, *increment_version, *requires_grad;
    PyObject *forward_ad, *level_name, *no_level; // a module's names, one of them, and its value without dual tensors
    descrgetfunc get_property;
    Direct is_neg, is_grad_enabled, count_dispatch_modes;
} torch;

/* A, B, the inputs and the given outputs, in the caller's order. Holds a reference to each. */
typedef struct Call {
    int count, word_count;
    int32_t device_type;    // A's
    bool ignores_gradients; // known only once a tensor requires one
    PyObject *values[MOST_VALUES];
    void *addresses[MOST_VALUES];
    bool is_number[MOST_VALUES];
    int64_t words[MOST_VALUES * WORDS_PER_VALUE + 1]; // the fingerprint
} Call;

typedef struct Shortcut {
    PyObject *parts; // keeps all that is borrowed below alive
    evt_plan *plan;
    Tensors tensors; // in the signature's order
    int gpu;
    int sources[MOST_VALUES]; // for each tensor, its place among the call's values, or NEW_OUTPUT
    PyObject *allocators;     // for each output
    PyObject *allocate_workspace;
    int word_count;
    int64_t words[];
} Shortcut;

static bool is_false(PyObject *result) {
    Py_XDECREF(result);
    return result == Py_False;
}

static void add_word(Call *call, int64_t word) { call->words[call->word_count++] = word; }

static PyObject *call_directly(Direct direct) { return direct.function(direct.self, NULL); }

static bool needs_no_gradient(Call *call, PyObject *tensor) {
    if (call->ignores_gradients || is_false(torch.get_property(torch.requires_grad, tensor, NULL)))
        return true;
    call->ignores_gradients = !PyErr_Occurred() && is_false(call_directly(torch.is_grad_enabled));
    return call->ignores_gradients;
}

static bool add_tensor(Call *call, PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    DlpackTensor tensor;
    if ((type != torch.tensor_type && type != torch.parameter_type) || !needs_no_gradient(call, value) ||
        !is_false(torch.is_neg.function(value, NULL)))
        return false;
    if (torch.exchange->describe(value, &tensor) != 0 || tensor.rank > EVT_MAX_RANK || (tensor.rank && !tensor.strides))
        return false;
    char *address = (char *)tensor.data + tensor.byte_offset;
    call->addresses[call->count] = address;
    if (call->count == 0)
        call->device_type = tensor.device_type;
    add_word(call, (int64_t)tensor.device_type << 32 | (uint32_t)tensor.device_id);
    add_word(call, (int64_t)tensor.lanes << 32 | (int64_t)((uintptr_t)address % 16) << 24 | tensor.type_code << 16 |
                       tensor.bits << 8 | tensor.rank);
    bool is_empty = false;
    for (int axis = 0; axis < tensor.rank; axis++) {
        add_word(call, tensor.shape[axis]);
        add_word(call, tensor.strides[axis]);
        is_empty |= tensor.shape[axis] == 0;
    }
    return is_empty || (uintptr_t)address >= (tensor.device_type == DLPACK_HOST ? 1 : LOWEST_ADDRESS);
}

static bool add_number(Call *call, PyObject *value) {
    long long whole = PyLong_CheckExact(value) ? PyLong_AsLongLong(value) : 0;
    add_word(call, !PyLong_CheckExact(value)                           ? A_FLOAT
                   : whole > -SMALL_INTEGERS && whole < SMALL_INTEGERS ? A_SMALL_INTEGER
                                                                       : A_LARGE_INTEGER);
    return !PyErr_Occurred();
}

/* `name` is NULL for A and B. */
static bool add_value(Call *call, PyObject *name, PyObject *value) {
    if (call->count == MOST_VALUES || (name && !PyUnicode_CheckExact(name)))
        return false;
    if (name)
        add_word(call, PyObject_Hash(name));
    call->is_number[call->count] = PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value);
    if (!(call->is_number[call->count] ? add_number(call, value) : add_tensor(call, value)))
        return false;
    call->values[call->count++] = Py_NewRef(value);
    return true;
}

static bool add_named_values(Call *call, PyObject *dictionary) {
    if (!PyDict_CheckExact(dictionary))
        return false;
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dictionary, &position, &name, &value);)
        if (!add_value(call, name, value))
            return false;
    return true;
}

/* A lone tensor or a sequence has the fingerprint of the dict that it stands for. */
static bool add_outputs(Call *call, PyObject *out, PyObject *names) {
    add_word(call, call->count); // parts them from the inputs
    if (out == Py_None || PyDict_CheckExact(out))
        return out == Py_None || add_named_values(call, out);
    Py_ssize_t count = PyTuple_Size(names);
    if (!PyTuple_CheckExact(out) && !PyList_CheckExact(out))
        return count == 1 && add_value(call, PyTuple_GetItem(names, 0), out);
    bool ok = PySequence_Size(out) == count;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *value = PySequence_GetItem(out, i);
        ok = value && add_value(call, PyTuple_GetItem(names, i), value);
        Py_XDECREF(value);
    }
    return ok;
}

static bool has_no_dispatch_mode(void) {
    PyObject *count = call_directly(torch.count_dispatch_modes);
    bool is_zero = count && PyLong_AsLong(count) == 0;
    Py_XDECREF(count);
    return is_zero;
}

/* Takes A, B, the inputs, `out` and the outputs' names. Gives the fingerprint's hash, or NULL with no exception. */
static PyObject *read_call(Call *call, PyObject *const *arguments) {
    call->count = call->word_count = call->device_type = 0;
    call->ignores_gradients = false;
    bool is_usual = torch.exchange && add_value(call, NULL, arguments[0]) && add_value(call, NULL, arguments[1]) &&
                    add_named_values(call, arguments[2]) && add_outputs(call, arguments[3], arguments[4]) &&
                    has_no_dispatch_mode() && PyDict_GetItem(torch.forward_ad, torch.level_name) == torch.no_level;
    uint64_t hash = 0;
    for (int i = 0; is_usual && i < call->word_count; i++)
        hash = ((hash << 5 | hash >> 59) ^ (uint64_t)call->words[i]) * 0x9E3779B97F4A7C15;
    PyObject *key = is_usual ? PyLong_FromUnsignedLongLong(hash) : NULL;
    if (!key)
        PyErr_Clear(); // the long way will say what is wrong
    return key;
}

static bool serves(const Shortcut *shortcut, const Call *call) {
    return shortcut->word_count == call->word_count &&
           memcmp(shortcut->words, call->words, (size_t)call->word_count * sizeof(int64_t)) == 0;
}

static void release_call(Call *call) {
    for (int i = 0; i < call->count; i++)
        Py_DECREF(call->values[i]);
}

/* Autograd must learn that tensors which it may have saved are written. Takes a tuple. */
static bool mark_written(PyObject *tensors) {
    PyObject *result = PyObject_CallFunctionObjArgs(torch.increment_version, tensors, NULL);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *new_output(PyObject *allocate, void **address) {
    PyObject *output = PyObject_CallNoArgs(allocate);
    DlpackTensor tensor;
    if (!output || torch.exchange->describe(output, &tensor) != 0) {
        Py_XDECREF(output);
        return NULL;
    }
    *address = (char *)tensor.data + tensor.byte_offset;
    return output;
}

/* Fills `tensors`, and `scalars` for them to point to. Returns the outputs. */
static PyObject *bind_call(const Shortcut *shortcut, const Call *call, evt_tensor *tensors, int64_t *scalars) {
    int count = (int)shortcut->tensors.count, first_output = count - (int)PyTuple_Size(shortcut->allocators);
    memcpy(tensors, shortcut->tensors.items, shortcut->tensors.count * sizeof *tensors);
    for (int i = 0; i < count; i++) {
        int source = shortcut->sources[i];
        if (source == NEW_OUTPUT)
            continue;
        tensors[i].data = call->is_number[source] ? &scalars[i] : call->addresses[source];
        if (call->is_number[source] && !store_number(&tensors[i], call->values[source]))
            return NULL;
    }
    PyObject *outputs = PyTuple_New(count - first_output);
    bool reuses_any = false;
    for (int i = first_output; outputs && i < count; i++) {
        PyObject *output = shortcut->sources[i] == NEW_OUTPUT
                               ? new_output(PyTuple_GetItem(shortcut->allocators, i - first_output), &tensors[i].data)
                               : Py_NewRef(call->values[shortcut->sources[i]]);
        reuses_any |= shortcut->sources[i] != NEW_OUTPUT;
        if (!output || PyTuple_SetItem(outputs, i - first_output, output) < 0)
            Py_CLEAR(outputs);
    }
    if (outputs && reuses_any && !mark_written(outputs))
        Py_CLEAR(outputs);
    return outputs;
}

static PyObject *take(const Shortcut *shortcut, const Call *call) {
    evt_tensor tensors[MOST_VALUES];
    int64_t scalars[MOST_VALUES];
    void *stream = NULL;
    PyObject *outputs = bind_call(shortcut, call, tensors, scalars), *result = NULL;
    if (outputs && torch.exchange->current_stream(call->device_type, shortcut->gpu, &stream) == 0 &&
        launch_on_gpu(shortcut->plan, (Tensors){tensors, shortcut->tensors.count}, shortcut->gpu, stream,
                      shortcut->allocate_workspace) >= 0)
        result = Py_NewRef(PyTuple_Size(outputs) == 1 ? PyTuple_GetItem(outputs, 0) : outputs);
    Py_XDECREF(outputs);
    return result;
}

static PyObject *take_shortcut(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 6 || !PyDict_CheckExact(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "take_shortcut takes a dict and five arguments");
    Call call;
    PyObject *key = read_call(&call, arguments + 1);
    PyObject *capsule = key ? Py_XNewRef(PyDict_GetItem(arguments[0], key)) : NULL; // another thread may drop it
    const Shortcut *shortcut = capsule ? PyCapsule_GetPointer(capsule, SHORTCUT_CAPSULE) : NULL;
    PyObject *result = capsule && !shortcut                  ? NULL
                       : shortcut && serves(shortcut, &call) ? take(shortcut, &call)
                                                             : Py_NewRef(Py_None);
    Py_XDECREF(capsule);
    Py_XDECREF(key);
    release_call(&call);
    return result;
}

static void destroy(Shortcut *shortcut) {
    Py_XDECREF(shortcut->parts);
    PyMem_Free(shortcut->tensors.items);
    PyMem_Free(shortcut);
}

static void free_shortcut(PyObject *capsule) { destroy(PyCapsule_GetPointer(capsule, SHORTCUT_CAPSULE)); }

/* Takes a plan, views, a GPU, the sources, the allocators and the workspace's allocator. None if it is too large. */
static PyObject *create_shortcut(const Call *call, PyObject *parts) {
    Shortcut fields = {.word_count = call->word_count};
    size_t word_bytes = (size_t)call->word_count * sizeof(int64_t);
    PyObject *sources;
    if (!PyArg_ParseTuple(parts, "O&O&iO!O!O", read_plan, &fields.plan, read_tensors, &fields.tensors, &fields.gpu,
                          &PyTuple_Type, &sources, &PyTuple_Type, &fields.allocators, &fields.allocate_workspace))
        return NULL;
    Shortcut *shortcut = fields.tensors.count <= MOST_VALUES ? PyMem_Malloc(sizeof *shortcut + word_bytes) : NULL;
    if (!shortcut) {
        PyMem_Free(fields.tensors.items);
        return Py_NewRef(Py_None);
    }
    *shortcut = fields;
    memcpy(shortcut->words, call->words, word_bytes);
    shortcut->parts = Py_NewRef(parts);
    for (size_t i = 0; i < fields.tensors.count && !PyErr_Occurred(); i++)
        shortcut->sources[i] = (int)PyLong_AsLong(PyTuple_GetItem(sources, (Py_ssize_t)i));
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(shortcut, SHORTCUT_CAPSULE, free_shortcut);
    if (!capsule)
        destroy(shortcut);
    return capsule;
}

static PyObject *add_shortcut(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *table, *given[5], *parts;
    if (!PyArg_ParseTuple(arguments, "O!OOOOOO!", &PyDict_Type, &table, &given[0], &given[1], &given[2], &given[3],
                          &given[4], &PyTuple_Type, &parts))
        return NULL;
    Call call;
    PyObject *key = read_call(&call, given);
    release_call(&call);
    PyObject *capsule = key ? create_shortcut(&call, parts) : Py_NewRef(Py_None);
    bool ok = capsule && (capsule == Py_None || PyDict_SetItem(table, key, capsule) == 0);
    Py_XDECREF(capsule);
    Py_XDECREF(key);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static bool read_direct(PyObject *callable, Direct *direct) {
    if (!PyCFunction_Check(callable) || PyCFunction_GetFlags(callable) != METH_NOARGS)
        return false;
    *direct = (Direct){PyCFunction_GetFunction(callable), PyCFunction_GetSelf(callable)};
    return true;
}

/* With a PyTorch whose parts are of other kinds than these, every call goes the long way. */
static PyObject *enable_shortcuts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *is_neg, *is_grad_enabled, *count_dispatch_modes;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOOO!", &capsule, &torch.tensor_type, &torch.parameter_type,
                          &torch.requires_grad, &is_neg, &is_grad_enabled, &count_dispatch_modes,
                          &torch.increment_version, &PyDict_Type, &torch.forward_ad) ||
        !(torch.level_name = PyUnicode_InternFromString("_current_level")) || !(torch.no_level = PyLong_FromLong(-1)))
        return NULL;
    Py_INCREF(arguments); // for the life of the process
    const char *name = "dlpack_exchange_api";
    const DlpackExchange *exchange = PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    torch.get_property = (descrgetfunc)PyType_GetSlot(Py_TYPE(torch.requires_grad), Py_tp_descr_get);
    bool is_usable = exchange && exchange->major == DLPACK_MAJOR && exchange->describe && torch.get_property &&
                     read_direct(is_neg, &torch.is_neg) && read_direct(is_grad_enabled, &torch.is_grad_enabled) &&
                     read_direct(count_dispatch_modes, &torch.count_dispatch_modes);
    torch.exchange = is_usable ? exchange : NULL;
    return Py_NewRef(Py_None);
}

PyMethodDef shortcut_functions[] = {
    {"enable_shortcuts", enable_shortcuts, METH_VARARGS},
    {"add_shortcut", add_shortcut, METH_VARARGS},
    {"take_shortcut", (PyCFunction)(void (*)(void))take_shortcut, METH_FASTCALL},
    {NULL},
};
