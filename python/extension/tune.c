/* evt_tune, with a Python function to show its progress. */
#include "extension.h"

/* Runs on the thread that let go of the GIL, so an exception, such as KeyboardInterrupt, waits for it. */
static int report_progress(void *callback, const char *activity, int32_t done, int32_t total) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callback, "sii", activity, done, total);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result == NULL;
}

static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_program *program;
    Tensors tensors;
    evt_options options;
    int gpu;
    PyObject *callback;
    if (!PyArg_ParseTuple(arguments, "O&O&O&iO", read_program, &program, read_tensors, &tensors, read_options, &options,
                          &gpu, &callback))
        return NULL;
    const evt_tune_options tune_options = {sizeof tune_options, .progress = report_progress, .context = callback};
    evt_tune_result result = {.size = sizeof result};
    GpuVisit visit;
    if (gpu_enter(&visit, gpu, NULL)) {
        evt_error error;
        evt_status status;
        WITHOUT_GIL(status = evt_tune(program, tensors.items, tensors.count, &options, &tune_options, &result, &error));
        gpu_leave(&visit);
        if (status && !PyErr_Occurred())
            raise_error(&error);
    }
    PyMem_Free(tensors.items);
    PyMem_Free((void *)options.types);
    return PyErr_Occurred() ? NULL
                            : Py_BuildValue("(ddiisy)", result.time_us, result.default_time_us, result.candidates,
                                            result.failed, result.configuration, result.report);
}

PyMethodDef tune_functions[] = {{"tune", tune, METH_VARARGS}, {NULL}};
