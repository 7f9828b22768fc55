/* What the library's C and Go share. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include "../../include/gradmesh.h"

/* cgo cannot write `const` in the signatures that it exports. With these, api.c
 * needs no cast, so the compiler checks Go's functions against the header. */
typedef const char const_char;
typedef const char *const const_string;
typedef const void const_void;
typedef const uint64_t const_uint64;
typedef const gradmesh_buffer const_buffer;
typedef const gradmesh_column const_column;

enum { OP_PULL, OP_LOOKUP, OP_PUSH, OP_PUSH_PULL, OP_SET };

/* Keeps a copy of the text as this thread's last error. */
void set_last_error(const char *text, size_t length);

#endif
