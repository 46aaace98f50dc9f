/* The layout of the object file's tables. An offset counts bytes from the start of the program. */

typedef struct { int64_t offset, count; } refc_list;
typedef struct { int64_t place, value; } refc_pair; /* a register, and what to put there */

typedef struct {
  int64_t global;  /* its number, or -1 for an argument or a result */
  int64_t address; /* a register */
  refc_list shape; /* words: a size, or the complement of the register that holds it */
  int64_t demand;  /* a string, which says what an argument must be */
} refc_port;

typedef struct {
  int64_t kind, size, address, capacity; /* the last three are registers */
  int64_t location, message;             /* strings */
  refc_list values;                      /* words: the registers of {0}, {1} and so on */
} refc_request;

typedef struct {
  int64_t name, is_initializer, is_parallel, most_arguments, argument_count, result_count;
  int64_t first_write; /* no command before this position writes a global */
  refc_list commands, registers; /* words */
  refc_list kernels, constants;  /* pairs, with a number in `refc_code` or an offset */
  refc_list inputs, outputs;     /* ports, with the globals last */
  refc_list requests;
} refc_function;

typedef struct {
  int64_t name, is_mutable, bytes;
  refc_list shape;
  refc_list pattern; /* bytes, which repeat to fill the first value */
} refc_first_value;

struct refc_program {
  int64_t version, instruction_set, vector_bytes;
  int64_t extensions; /* These are the bits that `refc_processor_runs` asks CPUID for. */
  refc_list functions, globals;
  int64_t rng_counter; /* This is the number of the RNG counter's global, or -1. */
};

struct refc_code {
  int64_t (*replay)(const int64_t *commands, int64_t *registers, int64_t *pool);
  void (*work)(int64_t *pool, int64_t thread);
  void (*const *kernels)(void);
};
