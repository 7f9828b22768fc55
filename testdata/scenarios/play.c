/* Plays a scenario through the C library; README.md describes the lines.
 *
 *     play FILE FOLDER TARGET SECOND_TARGET
 *
 * Each array is a block of its own, freed as soon as its call has ended, so that
 * AddressSanitizer sees any that the library overruns. */
#include <gradmesh.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 64, MOST_BUFFERS = 8, MOST_STARTED = 16, LINE_SIZE = 1024 };

static const char *const types[] = {"", "float32", "float64", "int32", "uint32", "int64", "uint64"};
static const size_t sizes[] = {0, 4, 8, 4, 4, 8, 8};
static const struct {
    const char *name;
    gradmesh_status status;
} kinds[] = {
    {"", GRADMESH_OK},           {"invalid", GRADMESH_ERR_INVALID},       {"shape", GRADMESH_ERR_SHAPE},
    {"type", GRADMESH_ERR_TYPE}, {"non_finite", GRADMESH_ERR_NON_FINITE}, {"not_found", GRADMESH_ERR_NOT_FOUND},
    {"range", GRADMESH_ERR_RANGE}, {"conflict", GRADMESH_ERR_CONFLICT},   {"limit", GRADMESH_ERR_LIMIT},
};

/* A line, and all that its call borrows. */
typedef struct {
    int number;
    char text[LINE_SIZE];
    char *words[MOST_WORDS + 1]; /* client, verb and the rest; then NULL */
    gradmesh_status status;
    gradmesh_call call;

    gradmesh_param param;
    int32_t chosen;
    char digest[GRADMESH_DIGEST_SIZE];
    size_t n;
    gradmesh_buffer buffers[MOST_BUFFERS];
    char **parts[MOST_BUFFERS]; /* each buffer's words */
} line;

static char **arguments;
static gradmesh_client clients[26];

static void require(int ok, const line *l, const char *what) {
    if (!ok) {
        fprintf(stderr, "%s:%d: %s (status %d; last error: %s)\n", arguments[1], l->number, what, (int)l->status, gradmesh_last_error());
        exit(1);
    }
}

static int same(const char *a, const char *b) { return strcmp(a, b) == 0; }

/* The value of a key among the words before the next "+". */
static const char *get(char *const *words, const char *key, const char *otherwise) {
    size_t n = strlen(key);
    for (; *words && !same(*words, "+"); words++)
        if (strncmp(*words, key, n) == 0 && (*words)[n] == '=') return *words + n + 1;
    return otherwise;
}

static gradmesh_type type_of(char *const *words) {
    gradmesh_type type = GRADMESH_UINT64;
    while (type > 0 && !same(types[type], get(words, "type", "float32"))) type--;
    return type;
}

/* A new array, or NULL for an empty list. */
static void *list(const char *text, gradmesh_type type, size_t *count) {
    void *array = NULL;
    char *end;
    for (*count = 0; *text; text = end + (*end == ',')) {
        size_t i = (*count)++;
        array = realloc(array, *count * sizes[type]);
        switch (type) {
        case GRADMESH_FLOAT32: ((float *)array)[i] = strtof(text, &end); break;
        case GRADMESH_FLOAT64: ((double *)array)[i] = strtod(text, &end); break;
        case GRADMESH_INT32: ((int32_t *)array)[i] = (int32_t)strtoll(text, &end, 10); break;
        case GRADMESH_UINT32: ((uint32_t *)array)[i] = (uint32_t)strtoull(text, &end, 10); break;
        case GRADMESH_INT64: ((int64_t *)array)[i] = strtoll(text, &end, 10); break;
        default: ((uint64_t *)array)[i] = strtoull(text, &end, 10);
        }
        if (end == text) abort();
    }
    return array;
}

static gradmesh_status fill_buffers(line *l, gradmesh_client client) {
    for (char **word = l->words + 2; *word; word++) {
        if (word > l->words + 2 && !same(word[-1], "+")) continue;
        require(l->n < MOST_BUFFERS, l, "too many parameters");
        gradmesh_buffer *b = &l->buffers[l->n];
        const char *out = get(word, "out", NULL), *weight = get(word, "weight", NULL), *rate = get(word, "rate", NULL);
        l->parts[l->n++] = word;
        b->type = type_of(word);
        b->ids = list(get(word, "ids", ""), GRADMESH_UINT64, &b->id_count);
        b->in = list(get(word, "in", ""), b->type, &b->count);
        if (out && (b->out = list(out, b->type, &b->count))) memset(b->out, 0x77, b->count * sizes[b->type]);
        if (weight) b->flags |= GRADMESH_WITH_WEIGHT, b->weight = atof(weight);
        if (rate) b->flags |= GRADMESH_WITH_RATE, b->rate = atof(rate);
        gradmesh_status status = gradmesh_find(client, *word, &b->param, NULL);
        if (status != GRADMESH_OK) return status;
    }
    return GRADMESH_OK;
}

static gradmesh_status init_tensor(line *l, gradmesh_client client, gradmesh_call *call) {
    gradmesh_buffer *b = &l->buffers[l->n++];
    size_t ndim;
    uint64_t *shape = list(get(l->words, "shape", ""), GRADMESH_UINT64, &ndim);
    b->type = type_of(l->words);
    b->in = list(get(l->words, "in", ""), b->type, &b->count);
    gradmesh_status status =
        gradmesh_init_tensor(client, l->words[2], b->type, shape, ndim, b->in, b->count, get(l->words, "settings", NULL), &l->param, call);
    free(shape);
    return status;
}

static gradmesh_status start(line *l, gradmesh_call *call) {
    const char *verb = l->words[1], *name = l->words[2];
    gradmesh_client *slot = &clients[l->words[0][0] - 'a'], c = *slot;
    char dir[4096];
    snprintf(dir, sizeof dir, "%s/%s", arguments[2], name ? name : "");

    if (same(verb, "open")) return gradmesh_open(arguments[get(l->words, "store", NULL) ? 4 : 3], get(l->words, "options", NULL), slot, call);
    if (same(verb, "close")) return *slot = 0, gradmesh_release(c);
    if (same(verb, "tensor")) return init_tensor(l, c, call);
    if (same(verb, "table"))
        return gradmesh_init_table(c, name, (size_t)atoi(get(l->words, "dim", "")), get(l->words, "settings", NULL), &l->param, call);
    if (same(verb, "find")) return gradmesh_find(c, name, &l->param, call);
    if (same(verb, "begin_init")) return l->chosen = -1, gradmesh_begin_init(c, &l->chosen, call);
    if (same(verb, "finish_init")) return gradmesh_finish_init(c, call);
    if (same(verb, "flush")) return gradmesh_flush(c, call);
    if (same(verb, "exchange")) return gradmesh_exchange(c, call);
    if (same(verb, "leave")) return gradmesh_leave(c, call);
    if (same(verb, "wait_for_all")) return gradmesh_wait_for_all(c, call);
    if (same(verb, "save")) return gradmesh_save(c, dir, NULL, call);
    if (same(verb, "load")) return gradmesh_load(c, dir, call);
    if (same(verb, "digest")) return gradmesh_digest(c, l->digest, call);

    gradmesh_status status = fill_buffers(l, c);
    if (status != GRADMESH_OK) return status;
    if (same(verb, "push")) return gradmesh_push(c, l->buffers, l->n, call);
    if (same(verb, "pull")) return gradmesh_pull(c, l->buffers, l->n, call);
    if (same(verb, "lookup")) return gradmesh_lookup(c, l->buffers, l->n, call);
    if (same(verb, "push_pull")) return gradmesh_push_pull(c, l->buffers, l->n, call);
    require(same(verb, "set"), l, "no such verb");
    return gradmesh_set(c, l->buffers, l->n, call);
}

static void check_values(const line *l, const gradmesh_buffer *b, char *const *words) {
    size_t count, size = sizes[b->type];
    char *want = list(get(words, "out", ""), b->type, &count);
    double within = atof(get(words, "within", "0"));
    for (size_t i = 0; i < count; i++) {
        if (b->type == GRADMESH_FLOAT32 || b->type == GRADMESH_FLOAT64) {
            double off = size == 4 ? ((float *)b->out)[i] - ((float *)want)[i] : ((double *)b->out)[i] - ((double *)want)[i];
            require(-within <= off && off <= within, l, "a wrong value");
        } else {
            require(memcmp((char *)b->out + i * size, want + i * size, size) == 0, l, "a wrong value");
        }
    }
    free(want);
}

static void check_description(const line *l) {
    gradmesh_param_info info;
    size_t ndim;
    uint64_t *shape = list(get(l->words, "shape", ""), GRADMESH_UINT64, &ndim);
    require(gradmesh_describe(l->param, &info) == GRADMESH_OK && info.type == type_of(l->words), l, "another type");
    require(info.ndim == ndim && memcmp(info.shape, shape, ndim * sizeof *shape) == 0, l, "another shape");
    require(info.step == (uint64_t)atoi(get(l->words, "step", "")), l, "another step");
    free(shape);
}

/* Waits for a line's call, checks it, and frees it. */
static void finish(line *l) {
    const char *verb = l->words[1], *kind = get(l->n && l->parts[0] ? l->parts[l->n - 1] : l->words, "error", "");
    int expected = 0;
    if (l->call) l->status = gradmesh_wait(l->call, GRADMESH_FOREVER);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) expected |= same(kinds[i].name, kind) && kinds[i].status == l->status;
    require(expected, l, "another outcome");
    if (l->status == GRADMESH_OK) {
        if (same(verb, "find")) check_description(l);
        if (same(verb, "begin_init")) require(l->chosen == atoi(get(l->words, "chosen", "")), l, "another was chosen");
        if (same(verb, "digest")) require(same(l->digest, get(l->words, "is", "")), l, "another digest");
    }
    for (size_t i = 0; i < l->n; i++) {
        gradmesh_buffer *b = &l->buffers[i];
        if (l->status == GRADMESH_OK && b->out) check_values(l, b, l->parts[i]);
        free((void *)b->ids);
        free((void *)b->in);
        free(b->out);
    }
    free(l);
}

int main(int argc, char **argv) {
    FILE *file = argc == 5 ? fopen(argv[1], "r") : NULL;
    line *started[MOST_STARTED], at = {0};
    size_t waiting = 0;
    if (!file) return 2;
    arguments = argv;
    while (at.number++, fgets(at.text, sizeof at.text, file)) {
        require(strchr(at.text, '\n') != NULL, &at, "too long");
        if (at.text[0] == '#' || at.text[0] == '\n') continue;
        if (same(at.text, "wait\n")) {
            for (size_t i = 0; i < waiting; i++) finish(started[i]);
            waiting = 0;
            continue;
        }
        line *l = memcpy(malloc(sizeof *l), &at, sizeof *l);
        int later = l->text[0] == '&';
        size_t n = 0;
        for (char *word = strtok(l->text + later, " \n"); word; word = strtok(NULL, " \n")) {
            require(n < MOST_WORDS, l, "too many words");
            l->words[n++] = word;
        }
        require(n >= 2 && waiting < MOST_STARTED, l, "too few words, or too many started");
        l->status = start(l, later ? &l->call : NULL);
        if (later) {
            started[waiting++] = l;
        } else {
            finish(l);
        }
    }
    require(waiting == 0, &at, "a wait is missing at the end");
    for (size_t i = 0; i < sizeof clients / sizeof *clients; i++)
        require(!clients[i] || gradmesh_release(clients[i]) == GRADMESH_OK, &at, "releasing a client failed");
    return fclose(file);
}
