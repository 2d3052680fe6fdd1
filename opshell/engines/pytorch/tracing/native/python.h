// Asking a Python object for a number. The few functions of Python's stable ABI that this takes are declared here, so
// that the hook builds where Python's headers are not installed.
#pragma once
#include <c10/core/impl/PythonDispatcherTLS.h>

#include <cstdint>

extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void* PyObject_CallMethod(void*, const char*, const char*, ...);
long long PyLong_AsLongLong(void*);
void Py_DecRef(void*);
void PyErr_Fetch(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);
int Py_AddPendingCall(int (*)(void*), void*);
unsigned long PyThread_get_thread_ident();
int PyThreadState_SetAsyncExc(unsigned long, void*);
}

namespace opshell {

constexpr int64_t NO_ANSWER = -1;

struct PythonError {
  void *type = nullptr, *value = nullptr, *traceback = nullptr;

  void fetch() { PyErr_Fetch(&type, &value, &traceback); }
  void restore() { PyErr_Restore(type, value, traceback); }
  void drop() { Py_DecRef(type), Py_DecRef(value), Py_DecRef(traceback); }
};

struct PythonObject {
  void* object;
  unsigned long main_thread;

  // Calls a method with numbers and addresses. Python runs its signal handlers wherever it runs code, so Ctrl-C can
  // strike here. The question is then asked again, and the exception is raised when the program is back in Python.
  template <class... Numbers>
  int64_t ask(const char* method, Numbers... numbers) const {
    const char format[] = {'(', (void(numbers), 'L')..., ')', 0};
    c10::impl::DisablePythonDispatcher untraced;
    int gil = PyGILState_Ensure();
    PythonError kernels_error, interruption;
    kernels_error.fetch();
    void* answer = PyObject_CallMethod(object, method, format, (long long)numbers...);
    if (!answer) {
      interruption.fetch();
      answer = PyObject_CallMethod(object, method, format, (long long)numbers...);
    }
    int64_t number = answer ? PyLong_AsLongLong(answer) : NO_ANSWER;
    Py_DecRef(answer);
    kernels_error.restore();  // this also clears an error of the second try
    if (interruption.type) raise_later(interruption);
    PyGILState_Release(gil);
    return number;
  }

  void raise_later(PythonError error) const {
    if (PyThread_get_thread_ident() != main_thread) {  // there, Python takes only an exception's type
      PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), error.type);
      return error.drop();
    }
    auto raise = [](void* waiting) {
      static_cast<PythonError*>(waiting)->restore();
      delete static_cast<PythonError*>(waiting);
      return -1;
    };
    Py_AddPendingCall(raise, new PythonError(error));
  }
};

}  // namespace opshell
