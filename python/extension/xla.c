/* The handlers of evtc's custom call: on the host, and on a GPU, whose context XLA has made current. */
#include "extension.h"

#include "xla_call.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORKSPACE_ALIGNMENT = 256 }; // see evt_launch

static XlaError *as_xla_error(const XlaFrame *frame, const evt_error *error) {
    char message[sizeof "evtc: " + sizeof error->message];
    snprintf(message, sizeof message, "evtc: %s", error->message);
    XlaErrorRequest request = {{sizeof request}, message, XLA_INTERNAL};
    if (error->status == EVT_ERROR_SOURCE || error->status == EVT_ERROR_ARGUMENT)
        request.code = XLA_INVALID_ARGUMENT;
    else if (error->status == EVT_ERROR_MEMORY)
        request.code = XLA_RESOURCE_EXHAUSTED;
    else if (error->status == EVT_ERROR_UNAVAILABLE) // XLA's own UNAVAILABLE invites a retry
        request.code = XLA_FAILED_PRECONDITION;
    return frame->api->create_error(&request);
}

static const XlaString *string_attribute(const XlaAttributes *attributes, const char *name) {
    for (int64_t i = 0; i < attributes->count; i++) {
        const XlaString *its = attributes->names[i];
        if (attributes->kinds[i] == XLA_ATTRIBUTE_STRING && its->length == strlen(name) &&
            memcmp(its->data, name, its->length) == 0)
            return attributes->values[i];
    }
    return NULL;
}

static int64_t product(const int64_t *extents, int64_t rank) {
    int64_t count = 1;
    for (int64_t axis = 0; axis < rank; axis++)
        count *= extents[axis];
    return count;
}

static const XlaBuffer *buffer_at(const XlaFrame *frame, int64_t place) {
    const XlaBuffers *buffers = place < frame->operands.count ? &frame->operands : &frame->results;
    place -= buffers == &frame->results ? frame->operands.count : 0;
    return place >= 0 && place < buffers->count ? buffers->items[place] : NULL;
}

static evt_status bind_buffers(const XlaFrame *frame, XlaCall *call, evt_memory memory, evt_tensor *tensors,
                               evt_error *error) {
    for (size_t i = 0; i < call->count; i++) {
        tensors[i] = call->tensors[i];
        tensors[i].data = &call->sources[i].bits;
        if (call->sources[i].buffer == XLA_BY_VALUE)
            continue;
        const XlaBuffer *buffer = buffer_at(frame, call->sources[i].buffer);
        if (!buffer || product(buffer->extents, buffer->rank) != product(tensors[i].shape, tensors[i].rank))
            return xla_fail(error, EVT_ERROR_ARGUMENT, "XLA's buffers are not those that the call was traced with");
        tensors[i].data = buffer->data;
        tensors[i].memory = memory;
    }
    return EVT_OK;
}

static evt_status run_and_wait(const XlaCall *call, const evt_tensor *tensors, evt_error *error) {
    evt_binding *binding;
    evt_status status = evt_binding_create(call->program, tensors, call->count, &call->options, &binding, error);
    if (!status)
        status = evt_binding_run(binding, call->executor < 0 ? EVT_RUN_INTERPRETER : call->executor, error);
    evt_binding_free(binding);
    return status;
}

static evt_status find_plan(XlaCall *call, const evt_tensor *tensors, evt_error *error) {
    if (call->plan)
        return EVT_OK;
    evt_plan *plan, *none = NULL;
    evt_status status = evt_plan_create(call->program, tensors, call->count, &call->options, &plan, error);
    if (!status && !atomic_compare_exchange_strong(&call->plan, &none, plan)) // another GPU's thread was first
        evt_plan_free(plan);
    return status;
}

/* The workspace is XLA's, whose allocator hands it out again only for later work on this stream. */
static XlaError *launch(const XlaFrame *frame, XlaCall *call, const evt_tensor *tensors, void *stream) {
    evt_error error;
    size_t bytes;
    if (find_plan(call, tensors, &error) || evt_plan_workspace_size(call->plan, tensors, call->count, &bytes, &error))
        return as_xla_error(frame, &error);
    XlaAllocation room = {{sizeof room}, frame->context, bytes + WORKSPACE_ALIGNMENT, XLA_MOST_ALIGNMENT};
    XlaError *failure = bytes ? frame->api->allocate(&room) : NULL;
    if (failure)
        return failure;
    char *workspace = bytes ? (char *)room.data + -(uintptr_t)room.data % WORKSPACE_ALIGNMENT : NULL;
    evt_status status = evt_launch(call->plan, tensors, call->count, workspace, bytes, stream, &error);
    if (bytes)
        failure = frame->api->release(&(XlaRelease){{sizeof(XlaRelease)}, frame->context, room.bytes, room.data});
    if (status && failure)
        frame->api->destroy_error(&(XlaErrorRelease){{sizeof(XlaErrorRelease)}, failure});
    return status ? as_xla_error(frame, &error) : failure;
}

static XlaError *run(const XlaFrame *frame, XlaCall *call, evt_memory memory, evt_tensor *tensors) {
    evt_error error;
    if (bind_buffers(frame, call, memory, tensors, &error))
        return as_xla_error(frame, &error);
    if (memory == EVT_DEVICE) {
        XlaStreamRequest request = {{sizeof request}, frame->context};
        XlaError *failure = frame->api->get_stream(&request);
        if (failure)
            return failure;
        if (call->executor < 0 || call->executor == EVT_RUN_CUDA)
            return launch(frame, call, tensors, request.stream);
        if (evt_stream_wait(request.stream, &error))
            return as_xla_error(frame, &error);
    }
    // A copy to a GPU may still be under way on the default stream, which XLA's streams do not wait for.
    if (run_and_wait(call, tensors, &error) || (memory == EVT_DEVICE && evt_stream_wait(NULL, &error)))
        return as_xla_error(frame, &error);
    return NULL;
}

static XlaError *execute(const XlaFrame *frame, evt_memory memory) {
    const XlaString *program = string_attribute(&frame->attributes, "program"),
                    *description = string_attribute(&frame->attributes, "call");
    evt_error error;
    XlaCall *call;
    if (!program || !description)
        return as_xla_error(frame, &(evt_error){EVT_ERROR_ARGUMENT, .message = "the call lacks its attributes"});
    if (xla_call_find(*program, *description, &call, &error))
        return as_xla_error(frame, &error);
    evt_tensor *tensors = calloc(call->count + 1, sizeof *tensors);
    XlaError *failure = tensors ? run(frame, call, memory, tensors)
                                : as_xla_error(frame, &(evt_error){EVT_ERROR_MEMORY, .message = "out of memory"});
    free(tensors);
    xla_call_release(call);
    return failure;
}

static XlaError *handle(const XlaFrame *frame, evt_memory memory) {
    const XlaExtension *extension = frame->head.extension;
    if (extension && extension->type == XLA_EXTENSION_METADATA) {
        extension->metadata->version = (XlaVersion){{sizeof(XlaVersion)}, XLA_MAJOR, XLA_MINOR};
        extension->metadata->traits = 0; // not for XLA's CUDA graphs, whose replays would use a freed workspace
        return NULL;
    }
    fenv_t theirs; // XLA's threads flush subnormal numbers to zero, and OpenMP's would inherit that
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);
    XlaError *failure = execute(frame, memory);
    fesetenv(&theirs);
    return failure;
}

static XlaError *handle_on_host(const XlaFrame *frame) { return handle(frame, EVT_HOST); }
static XlaError *handle_on_gpu(const XlaFrame *frame) { return handle(frame, EVT_DEVICE); }

static PyObject *xla_handlers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("{sNsN}", "cpu", PyCapsule_New((void *)handle_on_host, NULL, NULL), "CUDA",
                         PyCapsule_New((void *)handle_on_gpu, NULL, NULL));
}

static PyObject *forget_xla_calls(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    WITHOUT_GIL(xla_calls_forget());
    Py_RETURN_NONE;
}

PyMethodDef xla_functions[] = {
    {"xla_handlers", xla_handlers, METH_NOARGS},
    {"forget_xla_calls", forget_xla_calls, METH_NOARGS},
    {NULL},
};
