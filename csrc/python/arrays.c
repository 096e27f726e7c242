#include "python/arrays.h"

/* Positions in NumPy's table of functions. Only the first is the same in every ABI. */
enum { API_ABI_VERSION, API_ARRAY_CLASS = 2, API_NEW_FROM_DESCR = 94, API_SET_BASE_OBJECT = 282 };
enum { NUMPY_2_ABI = 0x02000000, WRITEABLE = 0x400 };

typedef unsigned abi_version(void);
typedef PyObject *new_from_descr(void *class, PyObject *dtype, int rank, const Py_ssize_t *shape,
                                 const Py_ssize_t *strides, void *data, int flags,
                                 PyObject *parent);
typedef int set_base_object(PyObject *array, PyObject *base);

static void **api;

bool prepare_arrays(void) {
    PyObject *table =
        PyImport_ImportModuleAttrString("numpy._core._multiarray_umath", "_ARRAY_API");
    api = table ? PyCapsule_GetPointer(table, NULL) : NULL;
    Py_XDECREF(table);
    if (!api) return false;
    abi_version *find_version = api[API_ABI_VERSION];
    const unsigned version = find_version();
    if (version != NUMPY_2_ABI)
        PyErr_Format(PyExc_ImportError, "it needs NumPy 2's ABI, 0x%x, and this NumPy has 0x%x",
                     NUMPY_2_ABI, version);
    return version == NUMPY_2_ABI;
}

/* Over `data`, or else over memory of its own. */
static PyObject *array_over(PyObject *dtype, int rank, const Py_ssize_t *shape, void *data) {
    new_from_descr *make = api[API_NEW_FROM_DESCR];
    return make(api[API_ARRAY_CLASS], Py_NewRef(dtype), rank, shape, NULL, data,
                data ? WRITEABLE : 0, NULL);
}

PyObject *new_array(PyObject *dtype, int rank, const Py_ssize_t *shape, Py_ssize_t alignment) {
    if (alignment == 1) return array_over(dtype, rank, shape, NULL);
    Py_ssize_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= shape[axis];
    count += alignment / ((numpy_dtype *)dtype)->size;
    PyObject *block = array_over(dtype, 1, &count, NULL);
    if (!block) return NULL;
    char *data = ((numpy_array *)block)->data;
    PyObject *array = array_over(dtype, rank, shape, data + -(uintptr_t)data % alignment);
    set_base_object *set_base = api[API_SET_BASE_OBJECT];
    if (array && set_base(array, Py_NewRef(block))) Py_CLEAR(array);
    Py_DECREF(block);
    return array;
}
