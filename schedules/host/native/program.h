/* A model's `main`, as relay_frontend/emit/native/program.py lays it out. Every field has 8 bytes.
 *
 * A call works on *numbers* (the symbols first, then constants and the formulas' results) and
 * *homes* (where tensors lie: the inputs first, then the weights). Both go by their index.
 */
#ifndef TOPI_PROGRAM_H
#define TOPI_PROGRAM_H

#include <stdint.h>

#define LIST(type)     \
  struct {             \
    const type *items; \
    int64_t count;     \
  }

typedef LIST(int64_t) Indices;

/* A value in TVM's calling convention, and DLPack's tensor. */
enum { PACKED_TENSOR = 7 };
typedef struct {
  int32_t kind, padding;
  union {
    int64_t bits;
    void *pointer;
  };
} Packed;

typedef struct {
  void *data;
  int32_t device, device_index, rank;
  uint32_t dtype;
  int64_t *shape, *strides;
  uint64_t offset;
} PackedTensor;

typedef int (*Kernel)(void *self, const Packed *arguments, int32_t count, Packed *result);

typedef struct {
  const char *quoted_name, *dtype, *shape_text;
  int64_t element_bytes;
  Indices shape;
} Input;

typedef struct {
  const char *dtype;
  int64_t home, bytes;
  Indices shape;
} Output;

typedef struct {
  const char *name, *origin; /* no origin: data decides it */
  int64_t input, axis;       /* where it is first seen */
  int64_t least, most;       /* a negative `most` is no bound */
} Symbol;

typedef struct {
  const char *refusal;
  int64_t holds;
  int64_t only_symbol; /* or -1, if it has several */
  Indices shown;       /* the symbols that its error lists */
} Condition;

typedef struct {
  const char *kernel;
  int64_t bytes; /* a double */
} Limit;

/* The first slots are the outputs'. */
typedef struct {
  int64_t home, slot, bytes;
} Need;

typedef struct {
  int64_t kind, index, dtype; /* the index of a home, or of a number */
  Indices shape;
} Argument;

typedef struct {
  Kernel kernel;
  LIST(Argument) arguments;
} Step;

/* The kernels up to the next that counts something. */
typedef struct {
  int64_t counts_home, count_bytes;
  Indices found; /* the symbols that those counts give */
  void (*formulas)(int64_t *numbers);
  LIST(Condition) conditions;
  LIST(Limit) limits;
  LIST(Need) needs;
  LIST(Step) steps;
} Stage;

typedef struct {
  const char *message;
  int64_t home;
} Fault;

typedef struct {
  const char *cpu;
  uint64_t features; /* a bit for each row of cpu_features.def */
  int64_t weight_count, home_count, slot_count, most_arguments, most_sizes;
  Indices numbers; /* as they start */
  LIST(Symbol) symbols;
  LIST(Input) inputs;
  LIST(Output) outputs;
  LIST(Stage) stages;
  LIST(Fault) faults;
} Program;

extern const Program topi_program;

#endif
