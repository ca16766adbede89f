/* Holds the extension's declarations against jaxlib's header. A wrong one fails to compile. */
#include "xla_ffi.h"

#include <xla/ffi/api/c_api.h>

#define SAME(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #ours)
#define FIELD(Ours, ours, Theirs, theirs)                                                                              \
    SAME(offsetof(Ours, ours), offsetof(XLA_FFI_##Theirs, theirs));                                                    \
    SAME(sizeof((Ours *)0)->ours, sizeof((XLA_FFI_##Theirs *)0)->theirs)

/* XLA refuses a request that is shorter than its own. */
#define REQUEST(Ours, Theirs) _Static_assert(sizeof(Ours) >= XLA_FFI_##Theirs##_STRUCT_SIZE, #Ours)

SAME(XLA_MAJOR, XLA_FFI_API_MAJOR);
_Static_assert(XLA_MINOR <= XLA_FFI_API_MINOR, "XLA_MINOR");
SAME(XLA_EXTENSION_METADATA, XLA_FFI_Extension_Metadata);
SAME(XLA_ATTRIBUTE_STRING, XLA_FFI_AttrType_STRING);
SAME(XLA_INVALID_ARGUMENT, XLA_FFI_Error_Code_INVALID_ARGUMENT);
SAME(XLA_RESOURCE_EXHAUSTED, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
SAME(XLA_FAILED_PRECONDITION, XLA_FFI_Error_Code_FAILED_PRECONDITION);
SAME(XLA_INTERNAL, XLA_FFI_Error_Code_INTERNAL);
SAME(sizeof(int), sizeof(XLA_FFI_AttrType));

FIELD(XlaHead, size, CallFrame, struct_size);
FIELD(XlaHead, extension, CallFrame, extension_start);
FIELD(XlaVersion, major, Api_Version, major_version);
FIELD(XlaVersion, minor, Api_Version, minor_version);
FIELD(XlaMetadata, version, Metadata, api_version);
FIELD(XlaMetadata, traits, Metadata, traits);
FIELD(XlaExtension, type, Metadata_Extension, extension_base.type);
FIELD(XlaExtension, metadata, Metadata_Extension, metadata);

REQUEST(XlaErrorRequest, Error_Create_Args);
FIELD(XlaErrorRequest, message, Error_Create_Args, message);
FIELD(XlaErrorRequest, code, Error_Create_Args, errc);
REQUEST(XlaErrorRelease, Error_Destroy_Args);
FIELD(XlaErrorRelease, error, Error_Destroy_Args, error);
REQUEST(XlaStreamRequest, Stream_Get_Args);
FIELD(XlaStreamRequest, context, Stream_Get_Args, ctx);
FIELD(XlaStreamRequest, stream, Stream_Get_Args, stream);
REQUEST(XlaAllocation, DeviceMemory_Allocate_Args);
FIELD(XlaAllocation, context, DeviceMemory_Allocate_Args, ctx);
FIELD(XlaAllocation, bytes, DeviceMemory_Allocate_Args, size);
FIELD(XlaAllocation, alignment, DeviceMemory_Allocate_Args, alignment);
FIELD(XlaAllocation, data, DeviceMemory_Allocate_Args, data);
REQUEST(XlaRelease, DeviceMemory_Free_Args);
FIELD(XlaRelease, context, DeviceMemory_Free_Args, ctx);
FIELD(XlaRelease, bytes, DeviceMemory_Free_Args, size);
FIELD(XlaRelease, data, DeviceMemory_Free_Args, data);

FIELD(XlaApi, create_error, Api, XLA_FFI_Error_Create);
FIELD(XlaApi, destroy_error, Api, XLA_FFI_Error_Destroy);
FIELD(XlaApi, get_stream, Api, XLA_FFI_Stream_Get);
FIELD(XlaApi, allocate, Api, XLA_FFI_DeviceMemory_Allocate);
FIELD(XlaApi, release, Api, XLA_FFI_DeviceMemory_Free);

FIELD(XlaBuffer, data, Buffer, data);
FIELD(XlaBuffer, rank, Buffer, rank);
FIELD(XlaBuffer, extents, Buffer, dims);
FIELD(XlaBuffers, count, Args, size);
FIELD(XlaBuffers, items, Args, args);
FIELD(XlaBuffers, count, Rets, size);
FIELD(XlaBuffers, items, Rets, rets);
FIELD(XlaString, data, ByteSpan, ptr);
FIELD(XlaString, length, ByteSpan, len);
FIELD(XlaAttributes, count, Attrs, size);
FIELD(XlaAttributes, kinds, Attrs, types);
FIELD(XlaAttributes, names, Attrs, names);
FIELD(XlaAttributes, values, Attrs, attrs);

FIELD(XlaFrame, api, CallFrame, api);
FIELD(XlaFrame, context, CallFrame, ctx);
FIELD(XlaFrame, operands, CallFrame, args);
FIELD(XlaFrame, results, CallFrame, rets);
FIELD(XlaFrame, attributes, CallFrame, attrs);
