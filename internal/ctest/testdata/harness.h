/* `tests NAME TARGET` runs one test, and `tests` lists them. c_test.go picks the target by the name.
 * A test that passes prints nothing. */
#ifndef HARNESS_H
#define HARNESS_H

#include <gradmesh.h>
#include <stddef.h>

extern const char *target;

void add_test(const char *name, void (*run)(void));

#define TEST(name)                                                                \
    static void name(void);                                                       \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
    static void name(void)

void check(int holds, const char *text, const char *file, int line);
void expect(gradmesh_status got, gradmesh_status want, const char *words, const char *file, int line);

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) expect(call, GRADMESH_OK, "", __FILE__, __LINE__)
/* The error's text must have the words in it. */
#define FAILS(call, kind, words) expect(call, GRADMESH_ERR_##kind, words, __FILE__, __LINE__)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* AddressSanitizer cannot see what Go or its assembly does to memory, but the
 * processor can. lend returns a copy of `from`, or zeros, that ends where an
 * unreadable page begins. After take_back any use of it, ever, is a fault. */
void *lend(const void *from, size_t size);
void take_back(const void *memory, size_t size);

#define SGD "{optimizer: {rule: sgd, lr: 1}}"

gradmesh_client open_with(const char *options);
gradmesh_client open_worker(int rank); /* one of two */
gradmesh_param tensor_of(gradmesh_client client, const char *name, uint64_t length, const char *settings);
gradmesh_param table_of(gradmesh_client client, const char *name, size_t dim, const char *settings);
/* A buffer whose `in` and `out` are both `values`. */
gradmesh_buffer floats(gradmesh_param tensor, float *values, size_t count);
gradmesh_buffer rows(gradmesh_param table, float *values, size_t count, const uint64_t *ids, size_t id_count);
uint64_t step_of(gradmesh_param param);

#endif
