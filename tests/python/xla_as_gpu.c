/* A handler for XLA's host platform that hands its frames to evtc's handler for GPUs, with a stream and an allocator
 * that behave as XLA's do there. It notes what reaches them and the mock driver, a letter for each event. */
#include "mock.h"

#include <stdlib.h>
#include <string.h>
#include <xla/ffi/api/c_api.h>

extern MockDriver mock_driver;

XLA_FFI_Handler *gpu_handler;
size_t memory_bytes;
char events[64];

static const XLA_FFI_Api *real_api;
static char stream, *block;
static size_t block_bytes;

static void note(char event) { events[strlen(events)] = event; }

static void on_launch(const MockLaunch *launch) { note(launch->stream == &stream ? 'K' : '?'); }

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *request) {
    request->stream = &stream;
    return NULL;
}

static XLA_FFI_Error *allocate(XLA_FFI_DeviceMemory_Allocate_Args *request) {
    if (request->size > memory_bytes || request->alignment > 16) {
        XLA_FFI_Error_Create_Args error = {sizeof error, NULL, "XLA has no room",
                                           XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
        return real_api->XLA_FFI_Error_Create(&error);
    }
    note('(');
    block_bytes = request->size;
    block = aligned_alloc(256, block_bytes / 256 * 256 + 512);
    request->data = block + 16;
    return NULL;
}

static XLA_FFI_Error *release(XLA_FFI_DeviceMemory_Free_Args *request) {
    note(request->data == block + 16 && request->size == block_bytes ? ')' : '?');
    free(block);
    return NULL;
}

XLA_FFI_Error *as_gpu(XLA_FFI_CallFrame *frame) {
    real_api = frame->api;
    XLA_FFI_Api api = *real_api;
    api.XLA_FFI_Stream_Get = get_stream;
    api.XLA_FFI_DeviceMemory_Allocate = allocate;
    api.XLA_FFI_DeviceMemory_Free = release;
    XLA_FFI_CallFrame changed = *frame;
    changed.api = &api;
    mock_driver.on_launch = on_launch;
    return gpu_handler(&changed);
}
