/* Objects whose structs are in no header, so that no compiler can check them.
 *
 * Each is declared at its full size, and is used only for a class whose instances have exactly that size. Where
 * releases differ, the forms are named `name__form`, and the size chooses among them. The tests compare what is read
 * through each with what the object itself says. native/layouts/structs.py lists the classes that use each struct.
 */
typedef struct {
    PyObject ob_base;
    ssize_t index;
    PyObject *sequence;
} sequence_iterator;

typedef struct {
    PyObject ob_base;
    ssize_t index;
    PyObject *sequence;
    void *unread_getter;
} array_iterator;

typedef struct {
    PyObject ob_base;
    PyObject *container;
    ssize_t size;
    ssize_t unread_position;
    void *pair;
    ssize_t remaining;
} dict_iterator;

typedef struct {
    PyObject ob_base;
    PyObject *container;
    ssize_t size;
    ssize_t unread_position;
    ssize_t remaining;
} set_iterator;

typedef struct {
    PyObject ob_base;
    void *unread_block;
    ssize_t unread_index;
    PyObject *container;
    size_t unread_state;
    ssize_t remaining;
} deque_iterator;

/* From 3.12 a range iterator has no index: it moves `start` on and counts `length` down. */
typedef struct {
    PyObject ob_base;
    long index;
    long start;
    long step;
    long length;
} range_iterator__indexed;

typedef struct {
    PyObject ob_base;
    long start;
    long step;
    long length;
} range_iterator;

typedef struct {
    PyObject ob_base;
    PyObject *index;
    PyObject *start;
    PyObject *step;
    PyObject *length;
} long_range_iterator__indexed;

typedef struct {
    PyObject ob_base;
    PyObject *start;
    PyObject *step;
    PyObject *length;
} long_range_iterator;

typedef struct {
    PyObject ob_base;
    ssize_t count;
    PyObject *source;
    PyObject *unread_pair;
    PyObject *long_count;
    PyObject *unread_one;
} enumerate;

typedef struct {
    PyObject ob_base;
    ssize_t unread_count;
    PyObject *sources;
    PyObject *unread_tuple;
    int unread_strict;
} zip;

typedef struct {
    PyObject ob_base;
    PyObject *sources;
    PyObject *function;
} map;

typedef struct {
    PyObject ob_base;
    PyObject *sources;
    PyObject *function;
    int unread_strict;
} map__strict;

typedef struct {
    PyObject ob_base;
    PyObject *unread_function;
    PyObject *source;
} filter;

typedef struct {
    PyObject ob_base;
    PyObject *source;
    ssize_t next;
    ssize_t stop;
    ssize_t step;
    ssize_t consumed;
} islice;

typedef struct {
    PyObject ob_base;
    PyObject *iterables;
    PyObject *active;
} chain;

typedef struct {
    PyObject ob_base;
    PyObject *source;
    ssize_t size;
} batched;

typedef struct {
    PyObject ob_base;
    PyObject *source;
    ssize_t size;
    bool unread_strict;
} batched__strict;

typedef struct {
    PyObject ob_base;
    PyObject *source;
    void *unread[8];
} csv_reader;

/* Also a mappingproxy. */
typedef struct {
    PyObject ob_base;
    PyObject *mapping;
} dict_view;

typedef struct {
    PyVarObject ob_base;
    void *left_block;
    void *unread_right_block;
    ssize_t left_index;
    void *unread_position[2];
    ssize_t most;
    void *unread[18];
} deque;

typedef struct {
    PyObject ob_base;
    void *unread_links[5];
    void *call;
    int is_typed;
    PyObject *results;
    ssize_t hits;
    PyObject *function;
    ssize_t unread_most;
    ssize_t misses;
    void *unread[5];
} cached_function;

typedef struct {
    PyVarObject ob_base;
    char *items;
    ssize_t unread_allocated;
    void *descriptor;
    void *unread[2];
} array;

typedef struct {
    PyObject ob_base;
    ssize_t unread_hash;
    uint8_t flags;
    int64_t exponent;
    int64_t unread_digits;
    int64_t length;
    int64_t unread_allocated;
    void *words;
    uint64_t unread[4];
} decimal;

typedef struct {
    PyObject ob_base;
    PyObject *offset;
    PyObject *unread_name;
} timezone;

/* The lowest bit of `locked` says whether the lock is held. */
typedef struct {
    PyObject ob_base;
    void *unread[2];
    uint8_t locked;
} lock__semaphore;

typedef struct {
    PyObject ob_base;
    uint8_t locked;
} lock;

typedef struct {
    PyObject ob_base;
    void *unread_lock;
    unsigned long owner;
    unsigned long count;
    void *unread_references;
} rlock__semaphore;

typedef struct {
    PyObject ob_base;
    uint8_t locked;
    unsigned long long owner;
    size_t reentries;
} rlock;

/* `handle` points at a struct that has two list links, and then the thread's identifier. */
typedef struct {
    PyObject ob_base;
    void *handle;
} thread_handle;

typedef struct {
    PyObject ob_base;
    void *unread_lock;
    int unread_locked;
    PyObject *list;
    ssize_t first;
    void *unread_references;
} simple_queue__list;

typedef struct {
    PyObject ob_base;
    bool unread_waiting;
    ssize_t unread_last;
    ssize_t first;
    void *ring;
    ssize_t capacity;
    ssize_t count;
    void *unread_references;
} simple_queue;

typedef struct {
    PyObject ob_base;
    int fd;
    int unread_flags;
    void *unread[3];
} raw_file;

typedef struct {
    PyObject ob_base;
    PyObject *raw;
    int unread_state[6];
    int64_t file_position;
    void *unread_buffer;
    int64_t position;
    int64_t raw_position;
    int64_t read_end;
    void *unread_writing[3];
    unsigned long owner;
    void *unread[4];
} buffered_file;

/* `count` is how often this process has taken it and not let go, and `owner` the thread that did so last. */
typedef struct {
    PyObject ob_base;
    void *address;
    unsigned long owner;
    int count;
    int permits;
    int is_semaphore;
    void *unread_name;
} shared_lock;

typedef struct {
    PyObject ob_base;
    void *unread_head[2];
    PyObject *buffer;
    void *unread_codecs[10];
    PyObject *decoded;
    ssize_t used;
    void *unread_pending[3];
    double bytes_per_character;
    void *unread[3];
} text_file__no_state;

typedef struct {
    PyObject ob_base;
    void *unread_head[2];
    PyObject *buffer;
    void *unread_codecs[10];
    PyObject *decoded;
    ssize_t used;
    void *unread_pending[3];
    double bytes_per_character;
    void *unread[4];
} text_file;

/* `timeout` is negative if there is none, and zero for a socket that never blocks. */
typedef struct {
    PyObject ob_base;
    int fd;
    int unread_kind[3];
    void *unread_handler;
    int64_t timeout;
} socket__no_state;

typedef struct {
    PyObject ob_base;
    int fd;
    int unread_kind[3];
    void *unread_handler;
    int64_t timeout;
    void *unread_state;
} socket;

/* NumPy 2's public structs, as far as they are read. A name that ends in `__start` matches any larger size. */
typedef struct {
    PyObject ob_base;
    void *data;
    int dimensions;
    void *shape;
    void *strides;
    PyObject *unread_base;
    PyObject *dtype;
} ndarray__start;

typedef struct {
    PyObject ob_base;
    PyObject *unread_class;
    char kind;
    char unread_code;
    char order;
    char unread_flag;
    int unread_number;
    uint64_t unread_flags;
    ssize_t size;
} dtype__start;

/* pandas keeps these beside the fields of a datetime. */
typedef struct {
    PyObject ob_base;
    char unread_datetime[32];
    void *unread_methods;
    int64_t unread_value;
    int64_t nanosecond;
    int64_t year;
    int unread_unit;
} timestamp;

typedef struct {
    PyObject ob_base;
    void *unread[2];
    void *state;
} greenlet;
