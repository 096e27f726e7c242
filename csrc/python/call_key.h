/* Names an eager call by all that its checks and its plan depend on, which is everything but the
 * addresses and values of its arrays. */
#pragma once

#include <Python.h>
#include <stdbool.h>

/* A call's arguments, in this order. OUT is None, an array or a tuple of arrays. */
enum { CALL_BACKENDS, CALL_BUILDER, CALL_OPERANDS, CALL_PARAMS, CALL_OUT, CALL_ARGUMENTS };
enum { MAX_CALL_ARRAYS = 12 };

/* NumPy's arrays among the operands and then the outputs, as new references. */
typedef struct {
    PyObject *items[MAX_CALL_ARRAYS];
    int count;
} call_arrays;

/* Looks up the classes that a key tells apart. */
bool prepare_call_keys(void);

/* Gives bytes, or None if the call has no key: an argument is of an unusual class, or an output
 * overlaps another array without being it. A key holds the addresses of the builder, the backends
 * and some parameters, so whoever keeps it must keep those alive. Whatever the result, `arrays`
 * must be released. */
PyObject *call_key(PyObject *const *call, call_arrays *arrays);
void release_arrays(call_arrays *arrays);
