/* Runs a model that topi-ext saved, from C or C++: cc app.c -I"$(topi-ext include-dir)" -ldl
 *
 * The file holds its own runtime, so this header only finds it there, checks it and loads it.
 * A model is native code: open only files that you would run as programs.
 */
#ifndef TOPI_EXT_H
#define TOPI_EXT_H

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "topi_ext_abi.h" /* topi_tensor, and the statuses */

#ifdef __cplusplus
extern "C" {
#endif

typedef struct topi_model topi_model;     /* code and weights; any number of threads may share it */
typedef struct topi_context topi_context; /* working memory and threads; one call at a time */

/* NULL on failure. The file is mapped, so replace it only by renaming another over it. */
static inline topi_model *topi_open(const char *path);
/* The model's model.json, which lasts as long as the model. */
static inline const char *topi_describe(const topi_model *model);
/* NULL on failure. `threads` includes the caller's; 0 means all the cores that it may use. */
static inline topi_context *topi_context_new(topi_model *model, int threads);
/* 0 on success. Inputs are contiguous. `outputs` is filled, and lasts until the next run. */
static inline int topi_run(topi_context *context, const topi_tensor *inputs, int input_count,
                           topi_tensor *outputs, int output_count);
/* This thread's last failure. */
static inline const char *topi_error(void);
static inline void topi_context_free(topi_context *context);
/* The model goes when its last context has gone too. */
static inline void topi_close(topi_model *model);

/* What follows is not for programs to use. */

#ifndef __USE_MISC
long syscall(long number, ...); /* strict C hides it */
#endif

/* Weak, so that all the files of a program share one. */
extern __thread char topi_last_error[TOPI_ERROR_BYTES];
__attribute__((weak)) __thread char topi_last_error[TOPI_ERROR_BYTES];

struct topi_model {
  unsigned char *file; /* mapped to be read only */
  size_t size;
  void *library;
  const topi_abi *runtime;
  char *description;
  const void **weights;
  int64_t weight_count;
  int users;
};

struct topi_context {
  topi_model *model;
  void *state;
};

/* One target's row of index.bin. Places count from the start of the file. */
typedef struct {
  uint64_t library, library_size, library_checksum, description, description_size, weights,
      weight_count;
} topi_target;

static inline int topi_fail(const char *cause, const char *detail) {
  (void)snprintf(topi_last_error, TOPI_ERROR_BYTES, "%s%s", cause, detail);
  return TOPI_BAD_VALUE;
}

static inline int topi_holds(const topi_model *model, uint64_t start, uint64_t count, size_t each) {
  return start <= model->size && count <= (model->size - start) / each;
}

static inline int topi_map(topi_model *model, const char *path) {
  enum { CLOSE_ON_EXEC = 0x80000 }; /* O_CLOEXEC, which strict C hides */
  struct stat facts;
  void *file = MAP_FAILED;
  int status = 0;
  int descriptor = open(path, O_RDONLY | O_NONBLOCK | CLOSE_ON_EXEC); /* a pipe would wait */
  if (descriptor < 0) return topi_fail(strerror(errno), "");
  if (fstat(descriptor, &facts) || !S_ISREG(facts.st_mode) || !facts.st_size) {
    status = topi_fail("it is not a topi-ext model: it is empty, or is not a plain file", "");
  } else {
    file = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (file == MAP_FAILED) status = topi_fail("it cannot be mapped: ", strerror(errno));
  }
  close(descriptor);
  if (status) return status;
  model->file = (unsigned char *)file;
  model->size = (size_t)facts.st_size;
  return 0;
}

/* The file ends "format=0002 index=<16 hex digits> topi-ext model crc32=<8 hex digits>". */
static inline int topi_find_index(const topi_model *model, uint64_t *index) {
  enum { LENGTH = 64, VERSION = 7, INDEX = 18, SEAL = 35 };
  char end[LENGTH + 1] = {0};
  if (model->size >= LENGTH) memcpy(end, model->file + model->size - LENGTH, LENGTH);
  if (strncmp(end + SEAL, "topi-ext model crc32=", 21) != 0)
    return topi_fail("it is not a topi-ext model, or it was cut short", "");
  if (strncmp(end, "format=", VERSION) != 0)
    return topi_fail("it is damaged, or has format version 1, which only Python runs; ",
                     "compile it again for a CPU");
  if (strncmp(end + VERSION, "0002", 4) != 0)
    return topi_fail("it is damaged, or has a later format version than 2; ", "upgrade topi_ext.h");
  *index = strtoull(end + INDEX, NULL, 16);
  if (!topi_holds(model, *index, 1, sizeof(uint64_t)))
    return topi_fail("it is damaged: its index is out of place", "");
  return 0;
}

/* A name that no other library has: the loader would take a second "fd/3" for the first. */
static inline void topi_name(char *name, const topi_model *model, uint32_t checksum, int file) {
  const uint64_t words[2] = {(uint64_t)(uintptr_t)model, checksum};
  int length = sprintf(name, "/proc/self/fd/");
  int bit;
  for (bit = 0; bit < 96; bit++) {
    if (words[bit / 64] >> bit % 64 & 1) name[length++] = '.';
    name[length++] = '/';
  }
  (void)sprintf(name + length, "%d", file);
}

static inline int topi_load_code(topi_model *model, const topi_target *target) {
  enum { ELF_MACHINE = 18, X86_64 = 62, CLOSE_ON_EXEC = 1 };
#if defined(__x86_64__)
  const int is_x86 = 1;
#elif defined(__aarch64__)
  const int is_x86 = 0;
#else
#error "topi-ext compiles for x86-64 and aarch64"
#endif
  char name[256];
  const unsigned char *code;
  int file;
  if (!topi_holds(model, target->library, target->library_size, 1) ||
      target->library_size <= ELF_MACHINE)
    return topi_fail("it is damaged: its code is out of place", "");
  code = model->file + target->library;
  if (topi_crc32(0, code, target->library_size) != target->library_checksum)
    return topi_fail("it is damaged: its code has the wrong checksum", "");
  if ((code[ELF_MACHINE] == X86_64) != is_x86)
    return topi_fail(is_x86 ? "the code was compiled for aarch64, but this machine is x86_64"
                            : "the code was compiled for x86_64, but this machine is aarch64",
                     "; compile it again for this machine");
  file = (int)syscall(SYS_memfd_create, "topi-ext", CLOSE_ON_EXEC);
  if (file < 0 || write(file, code, target->library_size) != (ssize_t)target->library_size) {
    topi_fail("its code cannot be copied to memory: ", strerror(errno));
    if (file >= 0) close(file);
    return TOPI_NO_MEMORY;
  }
  topi_name(name, model, (uint32_t)target->library_checksum, file);
  model->library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  close(file);
  if (model->library) model->runtime = (const topi_abi *)dlsym(model->library, "topi_runtime");
  return model->runtime ? 0 : topi_fail("its code cannot be loaded: ", dlerror());
}

static inline int topi_find_parts(topi_model *model, const topi_target *target) {
  uint64_t i, place;
  if (!topi_holds(model, target->description, target->description_size, 1) ||
      !topi_holds(model, target->weights, target->weight_count, sizeof place))
    return topi_fail("it is malformed: its index points outside it", "");
  model->description = (char *)calloc(target->description_size + 1, 1);
  model->weights = (const void **)calloc(target->weight_count + 1, sizeof(void *));
  if (!model->description || !model->weights) return topi_fail("out of memory", "");
  memcpy(model->description, model->file + target->description, target->description_size);
  for (i = 0; i < target->weight_count; i++) {
    memcpy(&place, model->file + target->weights + i * sizeof place, sizeof place);
    if (place > model->size) return topi_fail("it is malformed: a weight lies outside it", "");
    model->weights[i] = model->file + place;
  }
  model->weight_count = (int64_t)target->weight_count;
  return 0;
}

/* Targets are listed best first. */
static inline int topi_load(topi_model *model, const char *path) {
  topi_target target;
  uint64_t index = 0, count, i;
  /* AT_BASE is 0 too where a program was started through the loader by hand. */
  if (!getauxval(AT_BASE) && !dlsym(dlopen(NULL, RTLD_LAZY), "malloc"))
    return topi_fail("this program is linked statically; ", "link it dynamically");
  if (topi_map(model, path) || topi_find_index(model, &index)) return TOPI_BAD_VALUE;
  memcpy(&count, model->file + index, sizeof count);
  index += sizeof count;
  if (!count || !topi_holds(model, index, count, sizeof target))
    return topi_fail("it is damaged: its index is out of place", "");
  for (i = 0; i < count; i++) {
    memcpy(&target, model->file + index + i * sizeof target, sizeof target);
    if (topi_load_code(model, &target)) return TOPI_BAD_VALUE;
    if (!i && model->runtime->check_file(model->file, model->size, topi_last_error))
      return TOPI_BAD_VALUE;
    if (!model->runtime->check_cpu(topi_last_error)) return topi_find_parts(model, &target);
    dlclose(model->library);
    model->library = NULL;
    model->runtime = NULL;
  }
  return TOPI_BAD_VALUE;
}

static inline topi_model *topi_open(const char *path) {
  char before[TOPI_ERROR_BYTES];
  topi_model *model = path ? (topi_model *)calloc(1, sizeof *model) : NULL;
  if (!model) {
    topi_fail(path ? "out of memory" : "topi_open was given no path", "");
    return NULL;
  }
  model->users = 1;
  memcpy(before, topi_last_error, sizeof before);
  if (!topi_load(model, path)) {
    memcpy(topi_last_error, before, sizeof before); /* passing a target over is no failure */
    return model;
  }
  topi_close(model);
  memcpy(before, topi_last_error, sizeof before);
  (void)snprintf(topi_last_error, TOPI_ERROR_BYTES, "cannot load %.1000s: %.1000s", path, before);
  return NULL;
}

static inline const char *topi_describe(const topi_model *model) {
  if (!model) topi_fail("topi_describe was given no model", "");
  return model ? model->description : NULL;
}

static inline topi_context *topi_context_new(topi_model *model, int threads) {
  topi_context *context = model ? (topi_context *)malloc(sizeof *context) : NULL;
  if (!context) {
    topi_fail(model ? "out of memory" : "topi_context_new was given no model", "");
    return NULL;
  }
  context->model = model;
  context->state =
      model->runtime->context_new(model->weights, model->weight_count, threads, topi_last_error);
  if (!context->state) {
    free(context);
    return NULL;
  }
  __atomic_add_fetch(&model->users, 1, __ATOMIC_RELAXED);
  return context;
}

static inline int topi_run(topi_context *context, const topi_tensor *inputs, int input_count,
                           topi_tensor *outputs, int output_count) {
  topi_call call = {NULL, inputs, input_count, outputs, output_count, topi_last_error, NULL, NULL};
  if (!context) return topi_fail("topi_run was given no context", "");
  call.context = context->state;
  return context->model->runtime->run(&call);
}

static inline const char *topi_error(void) { return topi_last_error; }

static inline void topi_context_free(topi_context *context) {
  if (!context) return;
  context->model->runtime->context_free(context->state);
  topi_close(context->model);
  free(context);
}

static inline void topi_close(topi_model *model) {
  if (!model || __atomic_sub_fetch(&model->users, 1, __ATOMIC_ACQ_REL)) return;
  if (model->library) dlclose(model->library);
  if (model->file) munmap(model->file, model->size);
  free(model->description);
  free((void *)model->weights);
#ifndef __clang_analyzer__ /* it cannot follow the count, and would fault every program */
  free(model);
#endif
}

#ifdef __cplusplus
}
#endif
#endif
