/* What the files of evtc._core share. _core.pyi describes the functions that Python sees. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "evtc.h"

#include <stdbool.h>

#define PROGRAM_CAPSULE "evtc.program"
#define PLAN_CAPSULE "evtc.plan"

/* Runs a statement that may take long, and must not touch Python. */
#define WITHOUT_GIL(statement)                                                                                         \
    do {                                                                                                               \
        PyThreadState *saved_thread = PyEval_SaveThread();                                                             \
        statement;                                                                                                     \
        PyEval_RestoreThread(saved_thread);                                                                            \
    } while (0)

/* Raises evtc.Error, and returns NULL. */
PyObject *raise_error(const evt_error *error);

/* Names and scalars point into the Python objects that they were read from. Release `items` with PyMem_Free. */
typedef struct Tensors {
    evt_tensor *items;
    size_t count;
} Tensors;

/* Converters for PyArg_ParseTuple's "O&". If a later argument is wrong, they release what they made. */
int read_tensors(PyObject *views, void *tensors);
int read_options(PyObject *fields, void *options); // release `types` with PyMem_Free
int read_program(PyObject *capsule, void *program);
int read_plan(PyObject *capsule, void *plan);
int read_address(PyObject *number, void *address);

/* False if it raised. */
bool read_view(PyObject *view, evt_tensor *tensor);

/* A tuple's strings, which they point into. Release the array with PyMem_Free. NULL if it raised. */
const char **read_names(PyObject *tuple);

PyObject *verdict_tuple(const evt_check_result *verdict);

/* Puts an int, whole, or a float in a host scalar with room for 8 bytes. False if it raised. */
bool store_number(const evt_tensor *scalar, PyObject *number);

PyObject *extents_tuple(const int64_t *extents, int rank);

/* Makes `gpu` current until gpu_leave, as `stream` sees it, unless it is negative. False if it raised. */
typedef struct GpuVisit {
    int gpu;
    void *previous;
} GpuVisit;
bool gpu_enter(GpuVisit *visit, int gpu, void *stream);
void gpu_leave(const GpuVisit *visit);

/* Returns the bytes of workspace that it took from `allocate`, which may be None, or -1 if it raised. */
Py_ssize_t launch_on_gpu(evt_plan *plan, Tensors tensors, int gpu, void *stream, PyObject *allocate);

extern PyMethodDef program_functions[], plan_functions[], shortcut_functions[], tune_functions[], check_functions[],
    dlpack_functions[], xla_functions[];
