/* What the executor uses of CPython's stable ABI, as of 3.10, and of NumPy's, which is the same in 1 and 2.
 *
 * Their own headers are not needed, since Debian's Python comes without them and a cross build has none for its
 * target. A test compiles this file after them, so that a declaration that differs from theirs is an error. */

#include <stddef.h>
#include <stdint.h>

#ifndef Py_PYTHON_H
typedef intptr_t Py_ssize_t;
typedef struct {
  Py_ssize_t counts[OBJECT_BYTES / 8 - 1];
  void* ob_type;
} PyObject;
typedef struct PyThreadState PyThreadState;
typedef PyObject* (*PyCFunction)(PyObject*, PyObject*);
typedef struct {
  const char* ml_name;
  PyCFunction ml_meth;
  int ml_flags;
  const char* ml_doc;
} PyMethodDef;
typedef struct {
  PyObject head;
  void* private_fields[3];
  const char *m_name, *m_doc;
  Py_ssize_t m_size;
  PyMethodDef* m_methods;
  void* hooks[4];
} PyModuleDef;
#endif

#define FASTCALL 0x80
#define NONE (&_Py_NoneStruct)

extern PyObject _Py_NoneStruct;
void(Py_IncRef)(PyObject*);
void(Py_DecRef)(PyObject*);
char* PyBytes_AsString(PyObject*);
void* PyCapsule_GetPointer(PyObject*, const char*);
void PyErr_Clear(void);
PyObject* PyErr_Format(PyObject*, const char*, ...);
void PyEval_RestoreThread(PyThreadState*);
PyThreadState* PyEval_SaveThread(void);
double PyFloat_AsDouble(PyObject*);
PyObject* PyList_GetItem(PyObject*, Py_ssize_t);
PyObject* PyList_New(Py_ssize_t);
int PyList_SetItem(PyObject*, Py_ssize_t, PyObject*);
Py_ssize_t PyList_Size(PyObject*);
long PyLong_AsLong(PyObject*);
PyObject* PyModuleDef_Init(PyModuleDef*);
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
PyObject* PyObject_CallObject(PyObject*, PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject*);
int PyObject_RichCompareBool(PyObject*, PyObject*, int);
PyObject* PyTuple_GetItem(PyObject*, Py_ssize_t);
PyObject* PyTuple_New(Py_ssize_t);
int PyTuple_SetItem(PyObject*, Py_ssize_t, PyObject*);
PyObject* PyUnicode_InternFromString(const char*);

typedef struct {
  PyObject head;
  char* data;
  int rank;
  Py_ssize_t *sides, *strides;
  PyObject *base, *dtype;
  int flags;
} ndarray;

enum { EQUAL = 2 };                                                          /* a comparison */
enum { CONTIGUOUS_AND_ALIGNED = 0x101 };                                     /* an array's flags */
enum { NUMPY_ABI_VERSION = 0, NUMPY_ARRAY_TYPE = 2, NUMPY_NEW_ARRAY = 94 }; /* positions in NumPy's table */

typedef PyObject* new_array_function(void* type, PyObject* dtype, int rank, const Py_ssize_t* sides,
                                     const Py_ssize_t* strides, void* data, int flags, PyObject* owner);
