/* Repeats a call on PyTorch tensors without running any Python.
 *
 * The package makes each kind of call once the long way, with every check, and files a shortcut under the call's
 * fingerprint: its names, types, devices, shapes, strides and alignments. A later call with that fingerprint differs
 * only in addresses and numbers. Whatever is unusual has no fingerprint, and goes the long way again. */
#include "extension.h"

#include "dlpack.h"

#include <string.h>

#define SHORTCUT_CAPSULE "evtc.shortcut"

enum { MOST_VALUES = 32, WORDS_PER_VALUE = 3 + 2 * EVT_MAX_RANK, A_NUMBER = -1, NEW_OUTPUT = -1 };

static struct {
    const DlpackExchange *exchange;
    PyObject *tensor_type, *parameter_type, *is_grad_enabled, *is_neg, *increment_version, *requires_grad;
} torch;

/* A, B, the inputs and the given outputs, in the caller's order. Holds a reference to each. */
typedef struct Call {
    int count, word_count;
    int32_t device_type; // A's
    PyObject *values[MOST_VALUES];
    void *addresses[MOST_VALUES];
    double numbers[MOST_VALUES];
    bool is_number[MOST_VALUES];
    int64_t words[MOST_VALUES * WORDS_PER_VALUE + 1];
} Call;

typedef struct Shortcut {
    PyObject *parts; // keeps all that is borrowed below alive
    evt_plan *plan;
    Tensors tensors; // in the signature's order
    int gpu;
    int sources[MOST_VALUES]; // for each tensor, its place among the call's values, or NEW_OUTPUT
    PyObject *allocators;     // for each output
    PyObject *allocate_workspace;
} Shortcut;

static bool is_false(PyObject *result) {
    Py_XDECREF(result);
    return result == Py_False;
}

static void add_word(Call *call, int64_t word) { call->words[call->word_count++] = word; }

static bool add_tensor(Call *call, PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    DlpackTensor tensor;
    if ((type != torch.tensor_type && type != torch.parameter_type) ||
        !is_false(PyObject_CallFunctionObjArgs(torch.is_neg, value, NULL)))
        return false;
    if (!is_false(PyObject_GetAttr(value, torch.requires_grad)) &&
        (PyErr_Occurred() || !is_false(PyObject_CallNoArgs(torch.is_grad_enabled))))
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
    for (int axis = 0; axis < tensor.rank; axis++) {
        add_word(call, tensor.shape[axis]);
        add_word(call, tensor.strides[axis]);
    }
    return true;
}

static bool add_value(Call *call, PyObject *value) {
    if (call->count == MOST_VALUES)
        return false;
    call->is_number[call->count] = PyFloat_CheckExact(value) || PyLong_CheckExact(value) || PyBool_Check(value);
    if (call->is_number[call->count]) {
        call->numbers[call->count] = PyFloat_AsDouble(value);
        add_word(call, A_NUMBER);
    } else if (!add_tensor(call, value)) {
        return false;
    }
    call->values[call->count++] = Py_NewRef(value);
    return !PyErr_Occurred();
}

static bool add_named_values(Call *call, PyObject *dictionary) {
    if (dictionary == Py_None)
        return true;
    if (!PyDict_CheckExact(dictionary))
        return false;
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dictionary, &position, &name, &value);) {
        if (!PyUnicode_CheckExact(name) || call->count == MOST_VALUES)
            return false;
        add_word(call, PyObject_Hash(name));
        if (!add_value(call, value))
            return false;
    }
    return true;
}

/* `arguments` are A, B, the inputs and the outputs. NULL, with no exception, if there is no fingerprint. */
static PyObject *read_call(Call *call, PyObject *const *arguments) {
    call->count = call->word_count = call->device_type = 0;
    bool is_usual = torch.exchange && add_value(call, arguments[0]) && add_value(call, arguments[1]) &&
                    add_named_values(call, arguments[2]);
    add_word(call, call->count); // parts the inputs from the outputs
    PyObject *key =
        is_usual && add_named_values(call, arguments[3])
            ? PyBytes_FromStringAndSize((const char *)call->words, call->word_count * (Py_ssize_t)sizeof(int64_t))
            : NULL;
    if (!key)
        PyErr_Clear(); // the long way will say what is wrong
    return key;
}

static void release_call(Call *call) {
    for (int i = 0; i < call->count; i++)
        Py_DECREF(call->values[i]);
}

/* Autograd must learn that a tensor which it may have saved is written. */
static PyObject *reused_output(PyObject *tensor) {
    PyObject *result = PyObject_CallFunction(torch.increment_version, "((O))", tensor);
    Py_XDECREF(result);
    return result ? Py_NewRef(tensor) : NULL;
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
static PyObject *bind_call(const Shortcut *shortcut, const Call *call, evt_tensor *tensors, int32_t *scalars) {
    int count = (int)shortcut->tensors.count, first_output = count - (int)PyTuple_Size(shortcut->allocators);
    memcpy(tensors, shortcut->tensors.items, shortcut->tensors.count * sizeof *tensors);
    for (int i = 0; i < count; i++) {
        int source = shortcut->sources[i];
        if (source == NEW_OUTPUT)
            continue;
        evt_error error;
        tensors[i].data = call->is_number[source] ? &scalars[i] : call->addresses[source];
        if (call->is_number[source] && evt_scalar_store(&tensors[i], call->numbers[source], &error))
            return raise_error(&error);
    }
    PyObject *outputs = PyTuple_New(count - first_output);
    for (int i = first_output; outputs && i < count; i++) {
        PyObject *output = shortcut->sources[i] == NEW_OUTPUT
                               ? new_output(PyTuple_GetItem(shortcut->allocators, i - first_output), &tensors[i].data)
                               : reused_output(call->values[shortcut->sources[i]]);
        if (!output || PyTuple_SetItem(outputs, i - first_output, output) < 0)
            Py_CLEAR(outputs);
    }
    return outputs;
}

static PyObject *take(const Shortcut *shortcut, const Call *call) {
    evt_tensor tensors[MOST_VALUES];
    int32_t scalars[MOST_VALUES];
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
    if (count != 5 || !PyDict_CheckExact(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "take_shortcut takes a dict and four arguments");
    Call call;
    PyObject *key = read_call(&call, arguments + 1);
    PyObject *capsule = key ? Py_XNewRef(PyDict_GetItem(arguments[0], key)) : NULL; // another thread may drop it
    const Shortcut *shortcut = capsule ? PyCapsule_GetPointer(capsule, SHORTCUT_CAPSULE) : NULL;
    PyObject *result = shortcut ? take(shortcut, &call) : capsule ? NULL : Py_NewRef(Py_None);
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
static PyObject *create_shortcut(PyObject *parts) {
    Shortcut fields = {0};
    PyObject *sources;
    if (!PyArg_ParseTuple(parts, "O&O&iO!O!O", read_plan, &fields.plan, read_tensors, &fields.tensors, &fields.gpu,
                          &PyTuple_Type, &sources, &PyTuple_Type, &fields.allocators, &fields.allocate_workspace))
        return NULL;
    Shortcut *shortcut = fields.tensors.count <= MOST_VALUES ? PyMem_Malloc(sizeof *shortcut) : NULL;
    if (!shortcut) {
        PyMem_Free(fields.tensors.items);
        return Py_NewRef(Py_None);
    }
    *shortcut = fields;
    shortcut->parts = Py_NewRef(parts);
    for (size_t i = 0; i < fields.tensors.count && !PyErr_Occurred(); i++)
        shortcut->sources[i] = (int)PyLong_AsLong(PyTuple_GetItem(sources, (Py_ssize_t)i));
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(shortcut, SHORTCUT_CAPSULE, free_shortcut);
    if (!capsule)
        destroy(shortcut);
    return capsule;
}

static PyObject *add_shortcut(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *table, *given[4], *parts;
    if (!PyArg_ParseTuple(arguments, "O!OOOOO!", &PyDict_Type, &table, &given[0], &given[1], &given[2], &given[3],
                          &PyTuple_Type, &parts))
        return NULL;
    Call call;
    PyObject *key = read_call(&call, given);
    release_call(&call);
    PyObject *capsule = key ? create_shortcut(parts) : Py_NewRef(Py_None);
    bool ok = capsule && (capsule == Py_None || PyDict_SetItem(table, key, capsule) == 0);
    Py_XDECREF(capsule);
    Py_XDECREF(key);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *enable_shortcuts(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    if (!PyArg_ParseTuple(arguments, "OOOOOO", &capsule, &torch.tensor_type, &torch.parameter_type,
                          &torch.is_grad_enabled, &torch.is_neg, &torch.increment_version) ||
        !(torch.requires_grad = PyUnicode_InternFromString("requires_grad")))
        return NULL;
    Py_INCREF(arguments); // for the life of the process
    const char *name = "dlpack_exchange_api";
    const DlpackExchange *exchange = PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    torch.exchange = exchange && exchange->major == DLPACK_MAJOR && exchange->describe ? exchange : NULL;
    return Py_NewRef(Py_None);
}

PyMethodDef shortcut_functions[] = {
    {"enable_shortcuts", enable_shortcuts, METH_VARARGS},
    {"add_shortcut", add_shortcut, METH_VARARGS},
    {"take_shortcut", (PyCFunction)(void (*)(void))take_shortcut, METH_FASTCALL},
    {NULL},
};
