"""What the compiler, the replays and the drivers agree on. It imports nothing heavy.

A function is a list of 64-bit words: commands, each followed by its operands. Operands name
registers, which hold sizes and addresses. `spec/artifact.md` describes the whole.
"""

# Commands on registers: result, then three operands, of which some may be ignored.
ADD, SUB, DIV, REM, MIN, MAX, AND, OR, XOR, EQ, LT, SELECT = range(12)
MUL = 12  # if its third operand is not 0, the product is a size and must not overflow
WRAP = 13  # result, value, width in bits: keeps the low bits, sign-extended
LOAD = 14  # result, address, width in bytes: zero-extended
JUMP_UNLESS = 15  # condition, then the position of a word
ASK_UNLESS = 16  # condition, then the number of a request that the host must serve
DISPATCH = 17  # kernel, tasks, then the count of arguments, then their registers
RETURN = 18  # followed by two spare words

COPY_BYTES_PER_TASK = 1 << 17

# Registers with a fixed role.
POSITION = 0  # of the next command, while the host serves a request; in the end, FINISHED
SCRATCH = 1  # the address of thread 0's scratch memory
SCRATCH_BYTES = 2  # of each thread
ARGUMENTS = 3  # the address at which a dispatch's arguments are gathered
FIXED_REGISTERS = 4

# What replay returns, if not the number of a request.
FINISHED = -1
PAUSED = -2  # now and then in a long loop, so that the host can notice signals
OVERFLOWED = -3  # a size does not fit in 64 bits

# A thread pool is words too. Those that different threads write are a cache line apart.
LINE = 16
THREADS = 0
IS_IN_USE = 1  # workers keep spinning while it is set
JOB_NUMBER = 2
JOB_KERNEL = 3
JOB_REGISTERS = 4
YIELD = 5  # the address of a function such as `sched_yield`, for a thread that waits long, or 0
CLOCK = 6  # the address of C's `time`, by which a loop of slow steps pauses each second, or 0
TASKS_DONE = LINE
QUEUES = 2 * LINE  # for each thread, a line with the end and the next of its tasks, as two halves

REPLAY_SYMBOL, WORK_SYMBOL, COPY_SYMBOL = "refc_replay", "refc_work", "refc_copy"
