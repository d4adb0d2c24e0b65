// Open MPI's half of collectives.cc. `mpi NAME BYTES...` prints one JSON object of named samples,
// for each pair of arguments. contenders.py compiles it, so that the build needs no MPI.
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks;
// Elements in the larger of the two buffers, and one rank's share of them.
static int count, share;
static float *in, *out;
// Then the input is in `out`.
static bool in_place;

static void* source(float* buffer) { return in_place ? MPI_IN_PLACE : buffer; }
static void* at_root(float* buffer) { return rank == 0 ? source(buffer) : buffer; }

static void all_reduce(void) { MPI_Allreduce(source(in), out, count, MPI_FLOAT, MPI_SUM, WORLD); }
static void reduce(void) { MPI_Reduce(at_root(in), out, count, MPI_FLOAT, MPI_SUM, 0, WORLD); }
static void broadcast(void) { MPI_Bcast(rank == 0 ? in : out, count, MPI_FLOAT, 0, WORLD); }
static void all_gather(void) {
  MPI_Allgather(source(in + rank * share), share, MPI_FLOAT, out, share, MPI_FLOAT, WORLD);
}
static void gather(void) {
  MPI_Gather(at_root(in + rank * share), share, MPI_FLOAT, out, share, MPI_FLOAT, 0, WORLD);
}
static void scatter(void) {
  MPI_Scatter(in, share, MPI_FLOAT, at_root(out), share, MPI_FLOAT, 0, WORLD);
}
static void reduce_scatter(void) {
  MPI_Reduce_scatter_block(source(in), out, share, MPI_FLOAT, MPI_SUM, WORLD);
}
static void all_to_all(void) {
  MPI_Alltoall(source(in), share, MPI_FLOAT, out, share, MPI_FLOAT, WORLD);
}
static void barrier(void) { MPI_Barrier(WORLD); }
static void send_recv(void) {
  if (rank == 0) MPI_Send(in, count, MPI_FLOAT, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(out, count, MPI_FLOAT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

static int input(int of_rank, int i) { return i % 251 + of_rank; }
static int total(int i) { return ranks * input(0, i) + ranks * (ranks - 1) / 2; }

// What out[i] must be, where anything is promised.
enum { kAnything = -1 };
static int reduced(int i) { return rank == 0 ? total(i) : kAnything; }
static int received(int i) { return rank == 1 ? input(0, i) : kAnything; }
static int joined(int i) { return input(i / share, i); }
static int gathered(int i) { return rank == 0 ? joined(i) : kAnything; }
static int scattered(int i) { return i < share ? input(0, rank * share + i) : kAnything; }
static int own_total(int i) { return i < share ? total(rank * share + i) : kAnything; }
static int exchanged(int i) { return input(i / share, rank * share + i % share); }

typedef struct {
  const char* name;
  void (*step)(void);
  int (*expected)(int);
  bool has_in_place;
} Collective;

static const Collective kCollectives[] = {
    {"all_reduce", all_reduce, total, true},
    {"reduce", reduce, reduced, true},
    {"broadcast", broadcast, received, false},
    {"all_gather", all_gather, joined, true},
    {"gather", gather, gathered, true},
    {"scatter", scatter, scattered, true},
    {"reduce_scatter", reduce_scatter, own_total, true},
    {"all_to_all", all_to_all, exchanged, true},
    {"barrier", barrier, NULL, false},
    {"send+recv", send_recv, received, false},
};

static void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "wrong result: %s\n", what);
  MPI_Abort(WORLD, 1);
}

static void check(const Collective* collective) {
  for (int i = 0; i < count; ++i) {
    in[i] = input(rank, i);
    out[i] = in_place ? in[i] : -1;
  }
  collective->step();
  for (int i = 0; i < count; ++i) {
    const int expected = collective->expected(i);
    require(expected == kAnything || out[i] == expected, collective->name);
  }
}

// The slowest rank's seconds.
static double burst(const Collective* collective, int steps) {
  MPI_Barrier(WORLD);
  const double start = MPI_Wtime();
  for (int n = 0; n < steps; ++n) collective->step();
  double elapsed = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &elapsed, 1, MPI_DOUBLE, MPI_MAX, WORLD);
  return elapsed;
}

// By the rule of time_bursts() in measure.h.
static void measure(const Collective* collective) {
  static const char* separator = "";
  check(collective);
  // Sums in place stay finite only from zeros.
  memset(out, 0, count * sizeof(float));
  int steps = 4;
  burst(collective, steps);
  double elapsed;
  while ((elapsed = burst(collective, steps)) < 0.02) steps *= 4;
  steps = steps * 0.1 / elapsed;
  if (steps < 4) steps = 4;
  double times[4];
  for (int n = 0; n < 4; ++n) times[n] = burst(collective, steps) / steps * 1e6;
  if (rank != 0) return;
  printf("%s\"Open MPI %s %zu/%s\": [%g, %g, %g, %g]", separator, collective->name,
         count * sizeof(float), in_place ? "in place" : "out of place", times[0], times[1],
         times[2], times[3]);
  separator = ", ";
}

static float* allocate(size_t bytes) {
  enum { kHugePage = 2 << 20 };
  const size_t whole = (bytes / kHugePage + 1) * kHugePage;
  float* buffer = aligned_alloc(kHugePage, whole);
  require(buffer != NULL, "no memory");
  madvise(buffer, whole, MADV_HUGEPAGE);
  return buffer;
}

static const Collective* find(const char* name) {
  for (size_t n = 0; n < sizeof kCollectives / sizeof *kCollectives; ++n) {
    if (strcmp(kCollectives[n].name, name) == 0) return &kCollectives[n];
  }
  require(false, "no such collective");
  return NULL;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  if (rank == 0) printf("{");
  for (int n = 1; n + 1 < argc; n += 2) {
    const Collective* collective = find(argv[n]);
    const size_t bytes = strtoul(argv[n + 1], NULL, 10);
    count = bytes / sizeof(float);
    share = count / ranks;
    in = allocate(bytes);
    out = allocate(bytes);
    for (int way = 0; way <= collective->has_in_place; ++way) {
      in_place = way;
      measure(collective);
    }
    free(in);
    free(out);
  }
  if (rank == 0) printf("}\n");
  MPI_Finalize();
}
