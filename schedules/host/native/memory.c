/* Aligned blocks, and arenas of them that one thread reuses from kernel to kernel. */
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime.h"

enum { PAGE = 4096, WORTH_HUGE_PAGES = 4 << 20 };

struct Piece {
  Block block;
  bool is_taken;
  struct Piece *next;
};

static char *aligned(char *place, uintptr_t alignment) {
  return place + (-(uintptr_t)place & (alignment - 1));
}

/* By malloc, so that whoever takes an output can free it after the model's code has gone. */
bool block_allocate(Block *block, size_t size) {
  char *allocation = size < SIZE_MAX / 2 ? malloc(size + (size_t)2 * ALIGNMENT) : NULL;
  if (!allocation) return false;
  if (size >= WORTH_HUGE_PAGES) madvise(aligned(allocation, PAGE), size - PAGE, MADV_HUGEPAGE);
  *block = (Block){allocation, aligned(allocation, ALIGNMENT), size};
  return true;
}

void block_free(Block *block) {
  free(block->allocation);
  *block = (Block){0};
}

static struct Piece *add_piece(Arena *arena) {
  struct Piece *piece = calloc(1, sizeof *piece);
  if (!piece) return NULL;
  piece->next = *arena;
  return *arena = piece;
}

/* The smallest free piece that fits. If none does, the largest grows. */
void *arena_take(Arena *arena, size_t size) {
  struct Piece *fitting = NULL, *largest = NULL;
  for (struct Piece *piece = *arena; piece; piece = piece->next) {
    if (piece->is_taken) continue;
    size_t own = piece->block.size;
    if (piece->block.data && own >= size && (!fitting || own < fitting->block.size))
      fitting = piece;
    if (!largest || own > largest->block.size) largest = piece;
  }
  if (!fitting) {
    fitting = largest ? largest : add_piece(arena);
    if (!fitting) return NULL;
    block_free(&fitting->block);
    if (!block_allocate(&fitting->block, size)) return NULL;
  }
  fitting->is_taken = true;
  return fitting->block.data;
}

/* The arena takes `block` over, to free it later. */
bool arena_adopt(Arena *arena, Block *block) {
  struct Piece *piece = add_piece(arena);
  if (!piece) return false;
  piece->block = *block;
  *block = (Block){0};
  return true;
}

void arena_give_back(Arena arena, const void *data) {
  for (struct Piece *piece = arena; piece; piece = piece->next)
    if (piece->block.data == data) piece->is_taken = false;
}

void arena_reset(Arena arena) {
  for (struct Piece *piece = arena; piece; piece = piece->next) piece->is_taken = false;
}

void arena_free(Arena *arena) {
  while (*arena) {
    struct Piece *piece = *arena;
    *arena = piece->next;
    block_free(&piece->block);
    free(piece);
  }
}
