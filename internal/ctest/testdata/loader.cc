// A C++ program that loads the library at run time, and holds its ABI still.
#include <dlfcn.h>
#include <gradmesh.h>

#include <cfenv>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

static_assert(sizeof(gradmesh_buffer) == 96 && offsetof(gradmesh_buffer, in) == 16 && offsetof(gradmesh_buffer, rate) == 64, "");
static_assert(sizeof(gradmesh_param_info) == 128 && offsetof(gradmesh_param_info, step) == 80, "");
static_assert(sizeof(gradmesh_model_info) == 128 && offsetof(gradmesh_model_info, digest) == 28, "");
static_assert(sizeof(gradmesh_column) == 48 && sizeof(gradmesh_text) == 24, "");

// This would clash with a declaration that had C++'s linkage.
extern "C" const char *gradmesh_version(void);

static void require(bool holds, int line) {
    if (!holds) {
        const char *cause = dlerror();
        std::fprintf(stderr, "loader.cc:%d: %s\n", line, cause ? cause : "not true");
        std::exit(1);
    }
}

#define REQUIRE(condition) require(condition, __LINE__)
#define CALL(function, ...) \
    REQUIRE(reinterpret_cast<decltype(&function)>(dlsym(library, #function))(__VA_ARGS__) == GRADMESH_OK)

int main(int, char **argv) {
    // The library's own threads, which make the tensor, must not inherit this.
    std::fesetround(FE_UPWARD);
    void *library = dlopen(argv[1], RTLD_NOW);
    REQUIRE(library != nullptr && std::fegetround() == FE_UPWARD);
    gradmesh_client client;
    CALL(gradmesh_open, nullptr, nullptr, &client, nullptr);

    // It stays loaded, and its handles good.
    REQUIRE(dlclose(library) == 0 && (library = dlopen(argv[1], RTLD_NOW)) != nullptr);
    const uint64_t length = 1000;
    char digest[GRADMESH_DIGEST_SIZE];
    gradmesh_param w;
    gradmesh_call call;
    CALL(gradmesh_init_tensor, client, "w", GRADMESH_FLOAT32, &length, 1, nullptr, 0,
         "{optimizer: {rule: sgd}, init: {kind: normal, mean: 0.1, std: 0.3}}", &w, &call);
    CALL(gradmesh_wait, call, GRADMESH_FOREVER);
    CALL(gradmesh_digest, client, digest, nullptr);
    std::puts(digest);
    return dlclose(library);
}
