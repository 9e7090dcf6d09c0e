/* What every build with the GIL lays out alike. */
typedef union {
    AT(24, char *tp_name);
    AT(32, ssize_t tp_basicsize);
    AT(40, ssize_t tp_itemsize);
    AT(168, unsigned long tp_flags);
    AT(240, void *tp_members);
    AT(264, PyObject *tp_dict);
    AT(288, ssize_t tp_dictoffset);
    AT(344, PyObject *tp_mro);
} PyTypeObject;
