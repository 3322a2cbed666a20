/* What the runtime's files share. */
#ifndef TOPI_RUNTIME_H
#define TOPI_RUNTIME_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

#include "include/topi_ext_abi.h"
#include "program.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MOST_THREADS = 1024, ALIGNMENT = 64 };

/* errors.c: each gives `status`, or nothing. */
__attribute__((format(printf, 3, 4))) int fail(char *error, int status, const char *format, ...);
__attribute__((format(printf, 2, 3))) void append(char *error, const char *format, ...);
void append_grouped(char *error, double number);

/* cpu.c */
EXPORTED uint64_t topi_cpu_lacking(void);
void append_features(char *error, uint64_t features);

/* cores.c */
EXPORTED void topi_usable_cpus(cpu_set_t *cpus);
EXPORTED int topi_usable_cores(const char *root, bool counts_siblings);

/* checksum.c */
EXPORTED uint32_t topi_checksum(const unsigned char *bytes, size_t size);
int check_file(const unsigned char *file, size_t size, char *error);

/* memory.c */
typedef struct {
  void *allocation, *data;
  size_t size;
} Block;
typedef struct Piece *Arena;

bool block_allocate(Block *block, size_t size);
void block_free(Block *block);
void *arena_take(Arena *arena, size_t size);
bool arena_adopt(Arena *arena, Block *block);
void arena_give_back(Arena arena, const void *data);
void arena_reset(Arena arena);
void arena_free(Arena *arena);

/* team.c: the threads of one context. Kernels find it through the thread that entered it. */
typedef struct Team Team;

Team *team_new(int threads);
void team_free(Team *team);
void team_enter(Team *team);
int team_leave(Team *team, bool has_failed, char *error);
double now(void);
bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument);

/* checks.c */
int check_inputs(const topi_call *call, int64_t *numbers);
int check_stage(const Stage *stage, int64_t *numbers, char *error);
int check_faults(void *const *homes, char *error);

#endif
