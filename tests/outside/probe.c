/* An extension whose functions block, spin and crash in known places. */
#include <Python.h>
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#define POINTED KEPT __attribute__((optimize("no-omit-frame-pointer")))
/* A system call with no function around it that might save rbp. */
#define PAUSE() do { long number = 34; __asm__ volatile("syscall" : "+a"(number) :: "rcx", "r11", "memory"); } while (forever)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static volatile int forever = 1, *volatile nowhere = (int *)0x1234;

KEPT static void take_mutex(void) { pthread_mutex_lock(&mutex); }
KEPT void wait_for_mutex(void) { take_mutex(); }
KEPT void spin(void) { while (forever) {} }
KEPT void store(void) { *nowhere = 1; }
KEPT void send_signal(void) { raise(SIGSEGV); }
POINTED void fixed_frame(void) { volatile char room[200]; room[0] = 1; PAUSE(); room[1] = room[0]; }
POINTED void varying_frame(void) { volatile char *room = alloca(200 + forever); room[0] = 1; PAUSE(); }
/* `leave` drops the pushed arguments, and where they are, a call that has returned left its frame. */
POINTED int inner_call(void) { return getppid() + 1; }
POINTED int finished(void) { return inner_call() + 1; }
KEPT __attribute__((optimize("O2,no-omit-frame-pointer"))) long pushing_frame(void) { int words[16]; words[0] = 0; return syscall(202, words, 128, 0, 0, 0, 0, 0); }
KEPT __attribute__((optimize("O2,no-omit-frame-pointer"))) void push_arguments(void) { forever += finished() * 0 + pushing_frame(); }
KEPT static void handler(int number) { take_mutex(); }
KEPT void handle_signal(void) { signal(SIGUSR2, handler); raise(SIGUSR2); }
KEPT static void faulty_handler(int number) { nowhere[1] = 1; }
KEPT void crash_in_handler(void) { signal(SIGSEGV, faulty_handler); store(); }
/* The processor gives no address for one that no process could have. */
KEPT static void wild_handler(int number) { *(volatile int *)0xdddddddddddddddd = 1; }
KEPT void go_wild_in_handler(void) { signal(SIGSEGV, wild_handler); store(); }
KEPT void recurse(int depth) { if (depth) recurse(depth - 1); else take_mutex(); }
KEPT void go_deep(void) { recurse(100); }
POINTED void smash(void) { ((void *volatile *)__builtin_frame_address(0))[1] = (char *)spin + 1; take_mutex(); }
/* These are the symbols of `shop::Till<int>::open(char const*)` in C++, and of a closure in Rust. */
KEPT void closure(void) __asm__("_ZN4shop4till28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE");
KEPT void method(void) __asm__("_ZN4shop4TillIiE4openEPKc");
void closure(void) { take_mutex(); }
void method(void) { closure(); }
KEPT void mangled(void) { method(); }

static struct { const char *name; void (*function)(void); } actions[] = {
#define ACTION(name) {#name, name},
    ACTION(wait_for_mutex) ACTION(spin) ACTION(store) ACTION(send_signal) ACTION(fixed_frame) ACTION(varying_frame)
    ACTION(handle_signal) ACTION(go_deep) ACTION(mangled) ACTION(smash) ACTION(push_arguments)
    ACTION(crash_in_handler) ACTION(go_wild_in_handler)
};

static void *action_named(PyObject *name) {
    int index = 0;
    while (strcmp(actions[index].name, PyUnicode_AsUTF8(name))) index++;
    return actions[index].function;
}

static PyObject *probe_run(PyObject *module, PyObject *name) {
    void (*action)(void) = action_named(name);
    Py_BEGIN_ALLOW_THREADS
    action();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static void *worker(void *action) {
    prctl(PR_SET_NAME, "c-worker");
    ((void (*)(void))action)();
    return NULL;
}

static PyObject *probe_start(PyObject *module, PyObject *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, action_named(name));
    Py_RETURN_NONE;
}

static PyObject *probe_call_back(PyObject *module, PyObject *function) { return PyObject_CallNoArgs(function); }

static PyMethodDef methods[] = {
    {"run", probe_run, METH_O}, {"start", probe_start, METH_O}, {"call_back", probe_call_back, METH_O}, {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "probe", NULL, -1, methods};

PyMODINIT_FUNC PyInit_probe(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    pthread_mutex_lock(&mutex);
    return module;
}
