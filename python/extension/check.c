/* Verdicts, and checks of kernels that Python calls. */
#include "extension.h"

PyObject *verdict_tuple(const evt_check_result *verdict) {
    return Py_BuildValue("(NNllly)", PyBool_FromLong(verdict->ok), PyBool_FromLong(verdict->proved_little),
                         verdict->count, verdict->wrong, verdict->unchecked, verdict->report);
}

/* `launch` takes the tensors' addresses, and gives the views of the last few tensors, with None for one that it wrote
 * where it lies. It keeps what they point to. */
static bool call_python(evt_tensor *tensors, size_t count, PyObject *launch) {
    PyObject *addresses = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; addresses && i < count; i++) {
        PyObject *address = PyLong_FromVoidPtr(tensors[i].data);
        if (!address || PyTuple_SetItem(addresses, (Py_ssize_t)i, address) < 0)
            Py_CLEAR(addresses);
    }
    PyObject *views = addresses ? PyObject_CallFunctionObjArgs(launch, addresses, NULL) : NULL;
    Py_ssize_t outputs = views ? PyTuple_Size(views) : -1;
    bool ok = outputs >= 0;
    for (Py_ssize_t i = 0; ok && i < outputs; i++)
        ok =
            PyTuple_GetItem(views, i) == Py_None || read_view(PyTuple_GetItem(views, i), &tensors[count - outputs + i]);
    Py_XDECREF(views);
    Py_XDECREF(addresses);
    return ok;
}

static int python_kernel(evt_tensor *tensors, size_t count, void *launch) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = call_python(tensors, count, launch);
    PyGILState_Release(state);
    return !ok;
}

static PyObject *check_kernel(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_plan *plan;
    Tensors tensors;
    PyObject *launch, *fixed;
    int gpu;
    if (!PyArg_ParseTuple(arguments, "O&O&OO!i", read_plan, &plan, read_tensors, &tensors, &launch, &PyTuple_Type,
                          &fixed, &gpu))
        return NULL;
    const char **names = read_names(fixed);
    evt_check_options options = {.size = sizeof options, .fixed = names, .fixed_count = (size_t)PyTuple_Size(fixed)};
    evt_check_result verdict = {.size = sizeof verdict};
    GpuVisit visit;
    bool ok = names && gpu_enter(&visit, gpu, NULL);
    if (ok) {
        evt_error error;
        WITHOUT_GIL(ok = EVT_OK == evt_check_kernel(plan, tensors.items, tensors.count, python_kernel, launch, EVT_HOST,
                                                    &options, &verdict, &error));
        gpu_leave(&visit);
        if (!ok && !PyErr_Occurred())
            raise_error(&error);
    }
    PyMem_Free((void *)names);
    PyMem_Free(tensors.items);
    return ok ? verdict_tuple(&verdict) : NULL;
}

static PyObject *guard_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(EVT_CHECK_GUARD_BYTES);
}

PyMethodDef check_functions[] = {
    {"check_kernel", check_kernel, METH_VARARGS},
    {"guard_bytes", guard_bytes, METH_NOARGS},
    {NULL},
};
