#include "python/arrays.h" /* first, since it includes Python.h */

#include "python/program.h"

static char *array_data(PyObject *frame, Py_ssize_t slot) {
    return ((numpy_array *)PyList_GET_ITEM(frame, slot))->data;
}

sim_status sim_run_program(sim_program *program, uintptr_t frame) {
    PyObject *arrays = (PyObject *)frame;
    for (int64_t i = 0; i < program->address_count; i++) {
        const sim_address_patch *patch = &program->addresses[i];
        char *address = array_data(arrays, patch->slot) + patch->offset;
        if (((uintptr_t)address ^ (uintptr_t)*patch->pointer) % 8) program->needs.threads = 0;
        *patch->pointer = address;
    }
    if (program->extent_count) {
        const int64_t *sizes = (int64_t *)array_data(arrays, PyList_GET_SIZE(arrays) - 1);
        for (int64_t i = 0; i < program->extent_count; i++) {
            const sim_extent_patch *patch = &program->extents[i];
            if (*patch->size != sizes[patch->position]) program->needs.threads = 0;
            *patch->size = sizes[patch->position];
        }
    }
    program->options.needs = &program->needs;
    return sim_run(program->nodes, program->node_count, &program->options, &program->error);
}
