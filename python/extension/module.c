#include "extension.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "evtc._core", "evtc.h, as the package needs it.", -1};

PyMODINIT_FUNC PyInit__core(void) {
    PyMethodDef *const tables[] = {program_functions, plan_functions,   shortcut_functions, tune_functions,
                                   check_functions,   dlpack_functions, xla_functions};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof tables / sizeof tables[0]; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            Py_CLEAR(module);
    return module;
}
