#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *target;

static struct {
    const char *name;
    void (*run)(void);
} tests[64];
static size_t test_count;

void add_test(const char *name, void (*run)(void)) {
    CHECK(test_count < LENGTH(tests));
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < test_count; i++) {
        if (argc == 1) {
            puts(tests[i].name);
        } else if (strcmp(tests[i].name, argv[1]) == 0) {
            target = argv[2];
            tests[i].run();
            return 0;
        }
    }
    return argc != 1;
}

void check(int holds, const char *text, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: not true: %s\n", file, line, text);
        _exit(1);
    }
}

void expect(gradmesh_status got, gradmesh_status want, const char *words, const char *file, int line) {
    if (got != want || !strstr(gradmesh_last_error(), words)) {
        fprintf(stderr, "%s:%d: status %d, with \"%s\"; want %d, with \"%s\"\n", file, line, got, gradmesh_last_error(), want, words);
        _exit(1);
    }
}

static size_t whole_pages(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

void *lend(const void *from, size_t size) {
    size_t room = whole_pages(size);
    char *pages = mmap(NULL, room + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages, room, PROT_READ | PROT_WRITE) == 0);
    return from ? memcpy(pages + room - size, from, size) : pages + room - size;
}

void take_back(const void *memory, size_t size) {
    size_t room = whole_pages(size);
    void *pages = (void *)((uintptr_t)memory + size - room);
    CHECK(mmap(pages, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
}

gradmesh_client open_with(const char *options) {
    gradmesh_client client;
    OK(gradmesh_open(target, options, &client, NULL));
    return client;
}

gradmesh_client open_worker(int rank) { return open_with(rank ? "{workers: 2, rank: 1}" : "{workers: 2}"); }

gradmesh_param tensor_of(gradmesh_client client, const char *name, uint64_t length, const char *settings) {
    gradmesh_param param;
    OK(gradmesh_init_tensor(client, name, GRADMESH_FLOAT32, &length, 1, NULL, 0, settings, &param, NULL));
    return param;
}

gradmesh_param table_of(gradmesh_client client, const char *name, size_t dim, const char *settings) {
    gradmesh_param param;
    OK(gradmesh_init_table(client, name, dim, settings, &param, NULL));
    return param;
}

gradmesh_buffer floats(gradmesh_param tensor, float *values, size_t count) { return rows(tensor, values, count, NULL, 0); }

gradmesh_buffer rows(gradmesh_param table, float *values, size_t count, const uint64_t *ids, size_t id_count) {
    return (gradmesh_buffer){
        .param = table, .type = GRADMESH_FLOAT32, .in = values, .out = values, .count = count, .ids = ids, .id_count = id_count,
    };
}

uint64_t step_of(gradmesh_param param) {
    gradmesh_param_info info;
    OK(gradmesh_describe(param, &info));
    return info.step;
}
