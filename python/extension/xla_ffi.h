/* As much of XLA's foreign function interface as evtc uses, so that it builds without jaxlib. Structs that XLA owns may
 * go on past what is declared here. tests/python/xla_ffi_layout.c holds all this against jaxlib's own header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The oldest version with all of this. XLA refuses a handler that claims a later one than its own. */
enum { XLA_MAJOR = 0, XLA_MINOR = 1 };

enum { XLA_EXTENSION_METADATA = 1, XLA_ATTRIBUTE_STRING = 4, XLA_MOST_ALIGNMENT = 16 };
enum { XLA_INVALID_ARGUMENT = 3, XLA_RESOURCE_EXHAUSTED = 8, XLA_FAILED_PRECONDITION = 9, XLA_INTERNAL = 13 };

typedef struct XlaError XlaError;
typedef struct XlaContext XlaContext;

/* How most of the structs begin. */
typedef struct XlaHead {
    size_t size;
    void *extension;
} XlaHead;

typedef struct XlaVersion {
    XlaHead head;
    int major, minor;
} XlaVersion;

typedef struct XlaMetadata {
    size_t size;
    XlaVersion version;
    uint32_t traits;
} XlaMetadata;

typedef struct XlaExtension {
    size_t size;
    int type;
    struct XlaExtension *next;
    XlaMetadata *metadata; // if the type is XLA_EXTENSION_METADATA
} XlaExtension;

typedef struct XlaErrorRequest {
    XlaHead head;
    const char *message;
    int code;
} XlaErrorRequest;

typedef struct XlaErrorRelease {
    XlaHead head;
    XlaError *error;
} XlaErrorRelease;

typedef struct XlaStreamRequest {
    XlaHead head;
    XlaContext *context;
    void *stream;
} XlaStreamRequest;

typedef struct XlaAllocation {
    XlaHead head;
    XlaContext *context;
    size_t bytes, alignment;
    void *data;
} XlaAllocation;

typedef struct XlaRelease {
    XlaHead head;
    XlaContext *context;
    size_t bytes;
    void *data;
} XlaRelease;

typedef struct XlaApi {
    XlaHead head;
    XlaVersion version;
    const void *internal;
    XlaError *(*create_error)(XlaErrorRequest *request);
    void (*describe_error)(void);
    void (*destroy_error)(XlaErrorRelease *release);
    void (*register_handler)(void);
    XlaError *(*get_stream)(XlaStreamRequest *request);
    void (*for_types_and_state[4])(void);
    XlaError *(*allocate)(XlaAllocation *allocation);
    XlaError *(*release)(XlaRelease *release);
} XlaApi;

typedef struct XlaBuffer {
    XlaHead head;
    int type;
    void *data;
    int64_t rank, *extents;
} XlaBuffer;

typedef struct XlaBuffers {
    XlaHead head;
    int64_t count;
    int *kinds;
    XlaBuffer **items;
} XlaBuffers;

/* Not followed by a zero byte. */
typedef struct XlaString {
    const char *data;
    size_t length;
} XlaString;

/* Sorted by name. */
typedef struct XlaAttributes {
    XlaHead head;
    int64_t count;
    int *kinds;
    XlaString **names;
    void **values;
} XlaAttributes;

typedef struct XlaFrame {
    XlaHead head;
    const XlaApi *api;
    XlaContext *context;
    int stage;
    XlaBuffers operands, results;
    XlaAttributes attributes;
} XlaFrame;
