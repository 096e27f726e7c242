#include "python/call_key.h"

#include "python/arrays.h"

enum { MAX_KEY_WORDS = 256 };

/* Each part of a key starts with a word that gives its class, so that no two calls read alike. */
typedef struct {
    int64_t words[MAX_KEY_WORDS];
    Py_ssize_t count;
} key;

static PyTypeObject *ndarray_class, *memmap_class, *dtype_class, *number_class, *quantized_class,
    *packed_class;
static PyObject *raw_name, *signature_name;

static bool find_class(PyTypeObject **found, const char *module, const char *name) {
    return (*found = (PyTypeObject *)PyImport_ImportModuleAttrString(module, name));
}

bool prepare_call_keys(void) {
    return find_class(&ndarray_class, "numpy", "ndarray") &&
           find_class(&memmap_class, "numpy", "memmap") &&
           find_class(&dtype_class, "numpy", "dtype") &&
           find_class(&number_class, "numpy", "number") &&
           find_class(&quantized_class, "backend.quantized", "Quantized") &&
           find_class(&packed_class, "backend.packed", "Packed") &&
           (raw_name = PyUnicode_InternFromString("raw")) &&
           (signature_name = PyUnicode_InternFromString("signature"));
}

static bool put(key *k, int64_t word) {
    if (k->count == MAX_KEY_WORDS) return false;
    k->words[k->count++] = word;
    return true;
}

static bool put_address(key *k, const void *object) { return put(k, (intptr_t)object); }

static bool put_dtype(key *k, const numpy_dtype *dtype) {
    return put_address(k, dtype->scalar_type) && put(k, dtype->byte_order);
}

static bool put_text(key *k, PyObject *text) {
    const Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    bool fits = put(k, length);
    for (Py_ssize_t i = 0; fits && i < length; i++) fits = put(k, PyUnicode_READ_CHAR(text, i));
    return fits;
}

/* One of NumPy's scalars, whose class says how many of the bytes count. */
static bool put_number(key *k, PyObject *number) {
    Py_buffer bytes;
    if (PyObject_GetBuffer(number, &bytes, PyBUF_SIMPLE)) return false;
    int64_t word = 0;
    const bool fits = bytes.len <= (Py_ssize_t)sizeof word;
    if (fits) memcpy(&word, bytes.buf, bytes.len);
    PyBuffer_Release(&bytes);
    return fits && put(k, word);
}

/* A float goes by its bits, so that 0.0 is not -0.0. */
static bool put_value(key *k, PyObject *value) {
    PyTypeObject *class = Py_TYPE(value);
    if (!put_address(k, class)) return false;
    if (class == &PyLong_Type) {
        int overflow;
        return put(k, PyLong_AsLongLongAndOverflow(value, &overflow)) && !overflow;
    }
    if (PyTuple_Check(value) || PyList_Check(value)) {
        bool fits = put(k, PySequence_Fast_GET_SIZE(value));
        for (Py_ssize_t i = 0; fits && i < PySequence_Fast_GET_SIZE(value); i++)
            fits = put_value(k, PySequence_Fast_GET_ITEM(value, i));
        return fits;
    }
    const bool equals_only_itself = class->tp_hash == PyBaseObject_Type.tp_hash;
    if (equals_only_itself || value == Py_None || class == &PyBool_Type)
        return put_address(k, value);
    if (class == &PyUnicode_Type) return put_text(k, value);
    if (PyFloat_Check(value)) {
        int64_t bits;
        memcpy(&bits, &((PyFloatObject *)value)->ob_fval, sizeof bits);
        return put(k, bits);
    }
    if (PyObject_TypeCheck(value, number_class)) return put_number(k, value);
    return PyObject_TypeCheck(value, dtype_class) && put_dtype(k, (numpy_dtype *)value);
}

static bool is_array(PyObject *x) {
    return Py_IS_TYPE(x, ndarray_class) || Py_IS_TYPE(x, memmap_class);
}

/* Takes over the reference to `x`. */
static bool put_array(key *k, PyObject *x, call_arrays *arrays) {
    arrays->items[arrays->count++] = x;
    if (!is_array(x)) return false;
    const numpy_array *array = (numpy_array *)x;
    bool fits = put_address(k, ndarray_class) && put_dtype(k, array->dtype) &&
                put(k, (int64_t)array->rank << 32 | (uint32_t)array->flags);
    for (int axis = 0; fits && axis < array->rank; axis++)
        fits = put(k, array->shape[axis]) && put(k, array->strides[axis]);
    return fits;
}

static bool put_operand(key *k, PyObject *x, call_arrays *arrays) {
    if (x == Py_None) return put_address(k, Py_TYPE(x));
    if (arrays->count == MAX_CALL_ARRAYS) return false;
    if (!Py_IS_TYPE(x, quantized_class) && !Py_IS_TYPE(x, packed_class))
        return put_array(k, Py_NewRef(x), arrays);
    PyObject *signature = PyObject_GetAttr(x, signature_name);
    const bool fits = signature && put_address(k, Py_TYPE(x)) && put_value(k, signature);
    Py_XDECREF(signature);
    PyObject *raw = fits ? PyObject_GetAttr(x, raw_name) : NULL;
    return raw && put_array(k, raw, arrays);
}

typedef struct {
    uintptr_t start, end;
} byte_range;

static byte_range bytes_of(PyObject *x) {
    const numpy_array *array = (numpy_array *)x;
    byte_range range = {(uintptr_t)array->data, (uintptr_t)array->data + array->dtype->size};
    for (int axis = 0; axis < array->rank; axis++) {
        if (!array->shape[axis]) return (byte_range){0, 0};
        const Py_ssize_t stride = array->strides[axis];
        *(stride < 0 ? &range.start : &range.end) += (uintptr_t)(array->shape[axis] - 1) * stride;
    }
    return range;
}

/* Adds which of the arrays before the last are that very argument. No other may overlap it. */
static bool put_aliases(key *k, PyObject *const *given, const call_arrays *arrays) {
    const int last = arrays->count - 1;
    const byte_range written = bytes_of(arrays->items[last]);
    int64_t same = 0;
    for (int i = 0; i < last; i++) {
        const byte_range other = bytes_of(arrays->items[i]);
        if (given[i] == given[last])
            same |= 1 << i;
        else if (other.start < written.end && written.start < other.end)
            return false;
    }
    return put(k, same);
}

static bool put_call(key *k, PyObject *const *call, call_arrays *arrays) {
    PyObject *operands = call[CALL_OPERANDS], *out = call[CALL_OUT];
    if (!PyTuple_Check(operands) || !put_address(k, call[CALL_BUILDER]) ||
        !put_value(k, call[CALL_BACKENDS]) || !put(k, PyTuple_GET_SIZE(operands)))
        return false;
    PyObject *given[MAX_CALL_ARRAYS + 1]; /* the argument that each array comes from */
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(operands); i++) {
        PyObject *x = given[arrays->count] = PyTuple_GET_ITEM(operands, i);
        if (!put_operand(k, x, arrays)) return false;
    }
    if (!put_value(k, call[CALL_PARAMS])) return false;
    if (out == Py_None) return true;
    const bool several = PyTuple_CheckExact(out);
    if (!put(k, several)) return false;
    for (Py_ssize_t i = 0; i < (several ? PyTuple_GET_SIZE(out) : 1); i++) {
        PyObject *y = given[arrays->count] = several ? PyTuple_GET_ITEM(out, i) : out;
        if (y == Py_None || !put_operand(k, y, arrays) || !put_aliases(k, given, arrays))
            return false;
    }
    return true;
}

PyObject *call_key(PyObject *const *call, call_arrays *arrays) {
    key k;
    k.count = arrays->count = 0;
    if (put_call(&k, call, arrays))
        return PyBytes_FromStringAndSize((char *)k.words, k.count * sizeof *k.words);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

void release_arrays(call_arrays *arrays) {
    while (arrays->count) Py_DECREF(arrays->items[--arrays->count]);
}
