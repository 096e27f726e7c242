/* The little that we need of NumPy 2's stable ABI: the starts of its objects, and new arrays.
 * Declaring it here spares the build NumPy's headers. */
#pragma once

#include <Python.h>
#include <stdbool.h>

typedef struct {
    PyObject head;
    PyTypeObject *scalar_type;
    char kind, letter, byte_order, unused;
    int number;
    uint64_t flags;
    Py_ssize_t size;
} numpy_dtype;

typedef struct {
    PyObject head;
    char *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    numpy_dtype *dtype;
    int flags;
} numpy_array;

/* Finds NumPy's functions. Raises ImportError for another ABI, whose objects we would misread. */
bool prepare_arrays(void);
/* Contiguous and uninitialised. An `alignment` of 1 leaves that to NumPy. */
PyObject *new_array(PyObject *dtype, int rank, const Py_ssize_t *shape, Py_ssize_t alignment);
