/* Repeats an eager call that has been checked and planned, without going back to Python.
 *
 * This is a second module in the extension's file, since cffi's functions take no Python objects.
 */
#include "python/arrays.h"
#include "python/call_key.h"
#include "python/program.h"

/* The fields of `Replay` in backend/devices/sim/program.py. */
enum { REPLAY_PROGRAM, REPLAY_ALLOCATORS, REPLAY_FINDERS, REPLAY_FAIL };

/* The fields of `Fresh` in backend/allocation.py, the one allocator that is a tuple. */
enum { FRESH_SHAPE, FRESH_DTYPE, FRESH_ALIGNMENT };

static PyObject *allocate(PyObject *allocator) {
    if (PyTuple_Check(allocator)) {
        PyObject *sizes = PyTuple_GET_ITEM(allocator, FRESH_SHAPE);
        const int rank = (int)PyTuple_GET_SIZE(sizes);
        Py_ssize_t shape[SIM_MAX_RANK];
        for (int i = 0; i < rank; i++) shape[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(sizes, i));
        const Py_ssize_t alignment = PyLong_AsSsize_t(PyTuple_GET_ITEM(allocator, FRESH_ALIGNMENT));
        PyObject *array =
            new_array(PyTuple_GET_ITEM(allocator, FRESH_DTYPE), rank, shape, alignment);
        if (array) return array;
        PyErr_Clear(); /* the allocator's own error says more */
    }
    return PyObject_CallNoArgs(allocator);
}

/* The call's arrays, then new memory from each allocator. */
static PyObject *new_frame(const call_arrays *arrays, PyObject *allocators) {
    PyObject *frame = PyList_New(arrays->count + PyTuple_GET_SIZE(allocators));
    for (Py_ssize_t i = 0; frame && i < PyList_GET_SIZE(frame); i++) {
        PyObject *array = i < arrays->count
                              ? Py_NewRef(arrays->items[i])
                              : allocate(PyTuple_GET_ITEM(allocators, i - arrays->count));
        PyList_SET_ITEM(frame, i, array);
        if (!array) Py_CLEAR(frame);
    }
    return frame;
}

/* What each finder takes from the frame: one result, or a tuple of several. */
static PyObject *results_in(PyObject *frame, PyObject *finders) {
    const Py_ssize_t count = PyTuple_GET_SIZE(finders);
    if (count == 1) return PyObject_CallOneArg(PyTuple_GET_ITEM(finders, 0), frame);
    PyObject *results = PyTuple_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++) {
        PyObject *result = PyObject_CallOneArg(PyTuple_GET_ITEM(finders, i), frame);
        PyTuple_SET_ITEM(results, i, result);
        if (!result) Py_CLEAR(results);
    }
    return results;
}

static PyObject *run(PyObject *replay, sim_program *program, const call_arrays *arrays,
                     PyObject *out) {
    PyObject *frame = new_frame(arrays, PyTuple_GET_ITEM(replay, REPLAY_ALLOCATORS)), *result;
    if (!frame) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const sim_status status = sim_run_program(program, (uintptr_t)frame);
    PyEval_RestoreThread(thread);
    if (status)
        result = PyObject_CallFunction(PyTuple_GET_ITEM(replay, REPLAY_FAIL), "i", status);
    else if (out != Py_None)
        result = Py_NewRef(out);
    else
        result = results_in(frame, PyTuple_GET_ITEM(replay, REPLAY_FINDERS));
    Py_DECREF(frame);
    return result;
}

/* A call patches its program, so one that is in use, by another thread or under a signal handler,
 * is left alone. */
static PyObject *run_if_idle(PyObject *replay, const call_arrays *arrays, PyObject *out) {
    sim_program *program = PyLong_AsVoidPtr(PyTuple_GET_ITEM(replay, REPLAY_PROGRAM));
    if (__atomic_exchange_n(&program->busy, 1, __ATOMIC_ACQUIRE)) Py_RETURN_NONE;
    PyObject *result = run(replay, program, arrays, out);
    __atomic_store_n(&program->busy, 0, __ATOMIC_RELEASE);
    return result;
}

static bool has_arguments(Py_ssize_t count, Py_ssize_t wanted) {
    if (count != wanted) PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
    return count == wanted;
}

static PyObject *key_of(PyObject *Py_UNUSED(module), PyObject *const *call, Py_ssize_t count) {
    if (!has_arguments(count, CALL_ARGUMENTS)) return NULL;
    call_arrays arrays;
    PyObject *key = call_key(call, &arrays);
    release_arrays(&arrays);
    return key;
}

static PyObject *replay_call(PyObject *Py_UNUSED(module), PyObject *const *call, Py_ssize_t count) {
    if (!has_arguments(count, CALL_ARGUMENTS + 1)) return NULL;
    call_arrays arrays;
    PyObject *key = call_key(call, &arrays), *replay = NULL, *result = NULL;
    const int found = key ? PyDict_GetItemRef(call[CALL_ARGUMENTS], key, &replay) : -1;
    if (found >= 0)
        result = found ? run_if_idle(replay, &arrays, call[CALL_OUT]) : Py_NewRef(Py_None);
    Py_XDECREF(replay);
    Py_XDECREF(key);
    release_arrays(&arrays);
    return result;
}

static PyMethodDef functions[] = {
    {"key", (PyCFunction)(void (*)(void))key_of, METH_FASTCALL,
     "key(backends, build, operands, params, out): bytes, or None if the call has no key."},
    {"replay", (PyCFunction)(void (*)(void))replay_call, METH_FASTCALL,
     "replay(backends, build, operands, params, out, replays): the call's result, or None if "
     "`replays` has nothing idle under its key."},
    {0},
};

PyMODINIT_FUNC PyInit__replay(void) {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_replay",
                                 .m_methods = functions};
    return prepare_arrays() && prepare_call_keys() ? PyModuleDef_Init(&module) : NULL;
}
