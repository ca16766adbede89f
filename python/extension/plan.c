/* Plans, and launching them. */
#include "extension.h"

bool gpu_enter(GpuVisit *visit, int gpu, void *stream) {
    evt_error error;
    *visit = (GpuVisit){gpu};
    if (gpu < 0)
        return true;
    if (evt_gpu_enter(gpu, &visit->previous, &error))
        return raise_error(&error);
    evt_gpu_follow_stream(stream);
    return true;
}

void gpu_leave(const GpuVisit *visit) {
    if (visit->gpu >= 0)
        evt_gpu_leave(visit->previous);
}

typedef struct Workspace {
    PyObject *owner;
    void *address;
    size_t bytes;
} Workspace;

static bool take_workspace(evt_plan *plan, Tensors tensors, PyObject *allocate, Workspace *workspace) {
    evt_error error;
    evt_status status;
    WITHOUT_GIL(status = evt_plan_workspace_size(plan, tensors.items, tensors.count, &workspace->bytes, &error));
    if (status) {
        raise_error(&error);
        return false;
    }
    if (!workspace->bytes)
        return true;
    PyObject *array;
    workspace->owner = PyObject_CallFunction(allocate, "n", (Py_ssize_t)workspace->bytes);
    return workspace->owner && PyArg_ParseTuple(workspace->owner, "OO&", &array, read_address, &workspace->address);
}

Py_ssize_t launch_on_gpu(evt_plan *plan, Tensors tensors, int gpu, void *stream, PyObject *allocate) {
    GpuVisit visit;
    if (!gpu_enter(&visit, gpu, stream))
        return -1;
    Workspace workspace = {0};
    bool ok = allocate == Py_None || take_workspace(plan, tensors, allocate, &workspace);
    if (ok) {
        evt_error error;
        WITHOUT_GIL(ok = EVT_OK == evt_launch(plan, tensors.items, tensors.count, workspace.address, workspace.bytes,
                                              stream, &error));
        if (!ok)
            raise_error(&error);
    }
    Py_XDECREF(workspace.owner); // the allocator reuses it only for later work on this stream
    gpu_leave(&visit);
    return ok ? (Py_ssize_t)workspace.bytes : -1;
}

static PyObject *launch(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_plan *plan;
    Tensors tensors;
    int gpu;
    void *stream;
    PyObject *allocate;
    if (!PyArg_ParseTuple(arguments, "O&O&iO&O", read_plan, &plan, read_tensors, &tensors, &gpu, read_address, &stream,
                          &allocate))
        return NULL;
    Py_ssize_t bytes = launch_on_gpu(plan, tensors, gpu, stream, allocate);
    PyMem_Free(tensors.items);
    return bytes < 0 ? NULL : PyLong_FromSsize_t(bytes);
}

static PyObject *wait_for_stream(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int gpu;
    void *stream;
    GpuVisit visit;
    if (!PyArg_ParseTuple(arguments, "iO&", &gpu, read_address, &stream) || !gpu_enter(&visit, gpu, stream))
        return NULL;
    evt_error error;
    evt_status status;
    WITHOUT_GIL(status = evt_stream_wait(stream, &error));
    gpu_leave(&visit);
    return status ? raise_error(&error) : Py_NewRef(Py_None);
}

static void free_plan(PyObject *capsule) { evt_plan_free(PyCapsule_GetPointer(capsule, PLAN_CAPSULE)); }

static PyObject *plan_capsule(evt_plan *plan) {
    PyObject *capsule = plan ? PyCapsule_New(plan, PLAN_CAPSULE, free_plan) : NULL;
    if (!capsule)
        evt_plan_free(plan);
    return capsule;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_plan *plan, *prepared = NULL;
    Tensors tensors;
    int gpu;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&O&iO&", read_plan, &plan, read_tensors, &tensors, &gpu, read_address, &stream))
        return NULL;
    GpuVisit visit;
    if (gpu_enter(&visit, gpu, stream)) {
        evt_error error;
        WITHOUT_GIL(evt_plan_prepare_in_place(plan, tensors.items, tensors.count, &prepared, &error));
        gpu_leave(&visit);
        if (!prepared)
            raise_error(&error);
    }
    PyMem_Free(tensors.items);
    return plan_capsule(prepared);
}

static PyObject *repacking(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_plan *plan;
    const char *name, *layout;
    if (!PyArg_ParseTuple(arguments, "O&s", read_plan, &plan, &name))
        return NULL;
    evt_tensor repacked;
    evt_error error;
    evt_status status;
    WITHOUT_GIL(status = evt_plan_repacking(plan, name, &layout, &repacked, &error));
    return status   ? raise_error(&error)
           : layout ? Py_BuildValue("(sil)", layout, repacked.type, repacked.shape[0])
                    : Py_NewRef(Py_None);
}

static PyObject *repack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *layout;
    Tensors tensors;
    int restores, gpu;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "sO&piO&", &layout, read_tensors, &tensors, &restores, &gpu, read_address,
                          &stream))
        return NULL;
    PyObject *result = NULL;
    GpuVisit visit;
    if (gpu_enter(&visit, gpu, stream)) {
        const evt_tensor *repacked = tensors.count == 2 ? &tensors.items[1] : NULL;
        evt_error error;
        evt_status status;
        WITHOUT_GIL(status = evt_repack(layout, tensors.items, repacked, restores, stream, &error));
        gpu_leave(&visit);
        result = status ? raise_error(&error) : Py_NewRef(Py_None);
    }
    PyMem_Free(tensors.items);
    return result;
}

static PyObject *is_capturing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int gpu;
    void *stream;
    GpuVisit visit;
    if (!PyArg_ParseTuple(arguments, "iO&", &gpu, read_address, &stream) || !gpu_enter(&visit, gpu, stream))
        return NULL;
    int answer = evt_stream_is_capturing(stream);
    gpu_leave(&visit);
    return PyBool_FromLong(answer);
}

static PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
    evt_program *program;
    Tensors tensors;
    evt_options options;
    int gpu;
    if (!PyArg_ParseTuple(arguments, "O&O&O&i", read_program, &program, read_tensors, &tensors, read_options, &options,
                          &gpu))
        return NULL;
    evt_plan *plan = NULL;
    GpuVisit visit;
    if (gpu_enter(&visit, gpu, NULL)) {
        evt_error error;
        WITHOUT_GIL(evt_plan_preview(program, tensors.items, tensors.count, &options, &plan, &error));
        gpu_leave(&visit);
        if (!plan)
            raise_error(&error);
    }
    PyMem_Free(tensors.items);
    PyMem_Free((void *)options.types);
    return plan_capsule(plan);
}

static PyObject *source(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    const void *text;
    evt_error error;
    if (!read_plan(capsule, &plan))
        return NULL;
    return evt_plan_code(plan, EVT_FORMAT_CUDA, &text, NULL, &error) ? raise_error(&error) : PyUnicode_FromString(text);
}

static PyObject *compile(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    if (!read_plan(capsule, &plan))
        return NULL;
    const void *cubin;
    evt_error error;
    evt_status status;
    WITHOUT_GIL(status = evt_plan_code(plan, EVT_FORMAT_CUBIN, &cubin, NULL, &error));
    return status ? raise_error(&error) : Py_NewRef(Py_None);
}

static PyObject *signature(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    if (!read_plan(capsule, &plan))
        return NULL;
    size_t count, output_count;
    const evt_tensor *tensors = evt_plan_signature(plan, &count, &output_count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        const evt_tensor *tensor = &tensors[i];
        PyObject *item = Py_BuildValue("(siNN)", tensor->name, tensor->type, extents_tuple(tensor->shape, tensor->rank),
                                       extents_tuple(tensor->strides, tensor->rank));
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *workspace_size(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    size_t bytes;
    evt_error error;
    if (!read_plan(capsule, &plan))
        return NULL;
    return evt_plan_workspace_size(plan, NULL, 0, &bytes, &error) ? raise_error(&error) : PyLong_FromSize_t(bytes);
}

static PyObject *explain(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    if (!read_plan(capsule, &plan))
        return NULL;
    const char *text;
    evt_error error;
    evt_status status;
    WITHOUT_GIL(status = evt_plan_explain(plan, &text, &error));
    return status ? raise_error(&error) : PyUnicode_FromString(text);
}

static PyObject *work(PyObject *Py_UNUSED(module), PyObject *capsule) {
    evt_plan *plan;
    evt_plan_work described = {.size = sizeof described};
    evt_error error;
    if (!read_plan(capsule, &plan))
        return NULL;
    if (evt_plan_describe_work(plan, &described, &error))
        return raise_error(&error);
    return Py_BuildValue("(dlllzllld)", described.flops, described.kernels, described.bytes_moved,
                         described.bytes_outside, described.mainloop, described.instructions, described.tile_rows,
                         described.tile_depth, described.processor_share);
}

PyMethodDef plan_functions[] = {
    {"work", work, METH_O},
    {"plan", create_plan, METH_VARARGS},
    {"prepare", prepare, METH_VARARGS},
    {"repacking", repacking, METH_VARARGS},
    {"repack", repack, METH_VARARGS},
    {"is_capturing", is_capturing, METH_VARARGS},
    {"launch", launch, METH_VARARGS},
    {"wait", wait_for_stream, METH_VARARGS},
    {"source", source, METH_O},
    {"compile", compile, METH_O},
    {"signature", signature, METH_O},
    {"workspace_size", workspace_size, METH_O},
    {"explain", explain, METH_O},
    {NULL},
};
