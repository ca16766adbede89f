/* Programs, and what is done with them that needs no plan. */
#include "extension.h"

static void free_program(PyObject *capsule) { evt_program_free(PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE)); }

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyUnicode_FromString(evt_version());
}

static PyObject *type_from_name(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    return PyArg_ParseTuple(arguments, "s", &name) ? PyLong_FromLong(evt_type_from_name(name)) : NULL;
}

static PyObject *encode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int64_t element = 0;
    evt_tensor scalar = {.data = &element, .memory = EVT_HOST};
    PyObject *number;
    if (!PyArg_ParseTuple(arguments, "siO", &scalar.name, &scalar.type, &number) || !store_number(&scalar, number))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)&element, sizeof element);
}

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *text;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "y#", &text, &length))
        return NULL;
    evt_program *program;
    evt_error error;
    if (evt_program_parse(NULL, text, (size_t)length, &program, &error))
        return raise_error(&error);
    PyObject *capsule = PyCapsule_New(program, PROGRAM_CAPSULE, free_program);
    if (!capsule)
        evt_program_free(program);
    return capsule;
}

/* Steals `item`, which may be NULL. Drops the list on failure. */
static void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *list_options(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *list = PyList_New(0);
    const evt_option *option;
    for (size_t i = 0; list && (option = evt_option_at(i)); i++) {
        PyObject *choices = PyList_New(0);
        for (const char *const *word = option->choices; choices && word && *word; word++)
            append(&choices, PyUnicode_FromString(*word));
        append(&list, Py_BuildValue("(sNii)", option->name, choices, option->numbers, option->least));
    }
    return list;
}

static PyObject *primitive_cost(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    int32_t cost = evt_primitive_cost(name);
    return cost < 0 ? PyErr_Format(PyExc_KeyError, "'%s' is no primitive", name) : PyLong_FromLong(cost);
}

static PyObject *budget(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const evt_budget *most = evt_epilogue_budget();
    return Py_BuildValue("(iiii)", most->instructions, most->stores, most->loads, most->reductions);
}

static PyObject *names(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_program *program;
    if (!read_program(capsule, &program))
        return NULL;
    size_t count, output_count;
    const evt_named_type *all = evt_program_names(program, &count, &output_count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        append(&list,
               Py_BuildValue("(si)", all[i].name, evt_program_is_seed(program, all[i].name) ? EVT_I64 : all[i].type));
    return Py_BuildValue("(Nn)", list, (Py_ssize_t)output_count);
}

static PyObject *roles(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_program *program;
    const char *name;
    int is_multiplied;
    evt_error error;
    if (!PyArg_ParseTuple(arguments, "O&s", read_program, &program, &name))
        return NULL;
    if (evt_program_types_operand(program, name, &is_multiplied, &error))
        return raise_error(&error);
    return Py_BuildValue("(NN)", PyBool_FromLong(evt_program_is_stored(program, name)), PyBool_FromLong(is_multiplied));
}

static PyObject *writes_product(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_program *program;
    return read_program(capsule, &program) ? PyBool_FromLong(evt_program_writes_product(program)) : NULL;
}

/* Every function below takes a program, views, options, and then an executor and a GPU if it runs anything. */
typedef struct Request {
    evt_binding *binding;
    evt_executor executor;
    int gpu;
} Request;

static bool read_request(PyObject *arguments, Request *request) {
    evt_program *program;
    Tensors tensors;
    evt_options options;
    evt_error error;
    *request = (Request){.gpu = -1};
    if (!PyArg_ParseTuple(arguments, "O&O&O&|ii", read_program, &program, read_tensors, &tensors, read_options,
                          &options, &request->executor, &request->gpu))
        return false;
    if (evt_binding_create(program, tensors.items, tensors.count, &options, &request->binding, &error))
        raise_error(&error);
    PyMem_Free(tensors.items);
    PyMem_Free((void *)options.types);
    return request->binding != NULL;
}

static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Request request;
    if (!read_request(arguments, &request))
        return NULL;
    size_t count, output_count;
    const evt_tensor *all = evt_binding_signature(request.binding, &count, &output_count);
    PyObject *outputs = PyList_New(0);
    for (size_t i = count - output_count; outputs && i < count; i++)
        append(&outputs, Py_BuildValue("(iN)", all[i].type, extents_tuple(all[i].shape, all[i].rank)));
    PyObject *result = Py_BuildValue("(Ns)", outputs, evt_binding_shape_rules(request.binding));
    evt_binding_free(request.binding);
    return result;
}

/* Takes accum's axis in the place of an executor. */
static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Request request;
    if (!read_request(arguments, &request))
        return NULL;
    size_t count;
    evt_binding_signature(request.binding, &count, NULL);
    int32_t *axes = PyMem_Calloc(count, sizeof *axes);
    evt_error error;
    PyObject *result = !axes ? PyErr_NoMemory()
                       : evt_binding_split(request.binding, (int32_t)request.executor, axes, &error)
                           ? raise_error(&error)
                           : PyList_New(0);
    for (size_t i = 0; axes && result && i < count; i++)
        append(&result, PyLong_FromLong(axes[i]));
    PyMem_Free(axes);
    evt_binding_free(request.binding);
    return result;
}

/* Checks if there is a place for the verdict, else runs. False if it raised. */
static bool execute(PyObject *arguments, evt_check_result *verdict) {
    Request request;
    if (!read_request(arguments, &request))
        return false;
    GpuVisit visit;
    bool ok = gpu_enter(&visit, request.gpu, NULL);
    if (ok) {
        evt_error error;
        WITHOUT_GIL(ok =
                        EVT_OK == (verdict ? evt_binding_check(request.binding, request.executor, NULL, verdict, &error)
                                           : evt_binding_run(request.binding, request.executor, &error)));
        gpu_leave(&visit);
        if (!ok)
            raise_error(&error);
    }
    evt_binding_free(request.binding);
    return ok;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return execute(arguments, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_check_result verdict = {.size = sizeof verdict};
    return execute(arguments, &verdict) ? verdict_tuple(&verdict) : NULL;
}

/* Takes a program, views, options and a tuple of names. */
static PyObject *differentiate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_program *program;
    Tensors tensors;
    evt_options options;
    PyObject *named, *text = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O!", read_program, &program, read_tensors, &tensors, read_options, &options,
                          &PyTuple_Type, &named))
        return NULL;
    Py_ssize_t count = PyTuple_Size(named);
    const char **involved = read_names(named);
    bool ok = involved != NULL;
    evt_gradient *gradient = NULL;
    evt_error error;
    if (ok && evt_gradient_create(program, tensors.items, tensors.count, &options, involved, (size_t)count, &gradient,
                                  &error))
        raise_error(&error);
    else if (ok)
        text = PyUnicode_FromString(evt_gradient_text(gradient));
    evt_gradient_free(gradient);
    PyMem_Free((void *)involved);
    PyMem_Free(tensors.items);
    PyMem_Free((void *)options.types);
    return text;
}

PyMethodDef program_functions[] = {
    {"list_options", list_options, METH_NOARGS, NULL},
    {"primitive_cost", primitive_cost, METH_VARARGS},
    {"budget", budget, METH_NOARGS},
    {"version", version, METH_NOARGS},
    {"type_from_name", type_from_name, METH_VARARGS},
    {"encode", encode, METH_VARARGS},
    {"parse", parse, METH_VARARGS},
    {"names", names, METH_O},
    {"roles", roles, METH_VARARGS},
    {"writes_product", writes_product, METH_O},
    {"settle", settle, METH_VARARGS},
    {"split", split, METH_VARARGS},
    {"run", run, METH_VARARGS},
    {"check", check, METH_VARARGS},
    {"differentiate", differentiate, METH_VARARGS},
    {NULL},
};
