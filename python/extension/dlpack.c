/* Reads a DLPack capsule without consuming it, so the memory stays valid for as long as the capsule lives. */
#include "extension.h"

#include "dlpack.h"

static PyObject *read_dlpack(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const DlpackTensor *tensor;
    bool is_writable = true;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const DlpackVersioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != DLPACK_MAJOR)
            return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", versioned->major);
        tensor = &versioned->tensor;
        is_writable = !(versioned->flags & (DLPACK_READ_ONLY | DLPACK_COPIED));
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return NULL;
    }
    return Py_BuildValue("(K(ii)(iii)NNN)", (unsigned long long)tensor->data + tensor->byte_offset, tensor->device_type,
                         tensor->device_id, tensor->type_code, tensor->bits, tensor->lanes,
                         extents_tuple(tensor->shape, tensor->rank),
                         tensor->strides ? extents_tuple(tensor->strides, tensor->rank) : Py_NewRef(Py_None),
                         PyBool_FromLong(is_writable));
}

PyMethodDef dlpack_functions[] = {{"read_dlpack", read_dlpack, METH_O}, {NULL}};
