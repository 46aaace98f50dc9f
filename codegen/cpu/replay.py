"""The native half of the runtime: the command loop, the workers' loop and the copy kernel.

It is compiled as kernels are, and like them it calls no library. For whatever needs the operating
system, it returns a request to the host, which then calls it again. Each thread has a queue of a
dispatch's tasks, and steals from the others' queues once its own is empty.
"""

from typing import Any

from refc.abi import commands as abi
from refc.abi import thread_pool as layout
from refc.codegen.cpu.language import NAMESPACE, function, pointer, subroutine
from refc.codegen.cpu.memory import (
    acquire,
    address_of,
    call_address,
    fetch_add,
    load,
    relax,
    release,
    run_kernel,
    store,
)

index, f64, ui8, index_at, ui8_at = (
    NAMESPACE[name] for name in ("index", "f64", "ui8", "index_at", "ui8_at")
)
div, rem, minimum, maximum, absolute = (
    NAMESPACE[name] for name in ("div", "rem", "minimum", "maximum", "absolute")
)
Int: Any = index
Words: Any = pointer(index)
Bytes: Any = pointer(ui8)

_IDLE_SPINS = 1 << 13  # A worker sleeps after this many, which take some hundred microseconds.
_SPINS_PER_YIELD = 1 << 9  # A waiting thread offers its core to others this often.
_JUMPS_PER_PAUSE = 1 << 12  # The command loop lets the host notice signals this often.
# A resting worker sleeps for this many microseconds at first, and a quarter longer each time.
_FIRST_NAP, _LONGEST_NAP = 50, 2000
_LOW_HALF = 0xFFFFFFFF


@function
def call_host(pool: Words, service: Int) -> Int:
    """Calls one of the functions that a host may leave in the pool, or else returns 0."""
    address = load(pool, service, 1)
    if address == 0:
        return address
    return call_address(address, index(0))


@function
def spin(pool: Words, spins: Int) -> None:
    """A long wait may be for a thread that has no core, so this offers its own now and then."""
    relax()
    if rem(spins, _SPINS_PER_YIELD) == 0:
        call_host(pool, layout.YIELD)


@function
def rest(pool: Words) -> None:
    """Sleeps while a library's threads need the cores. Those spin too, and would wait for this."""
    nap, length = load(pool, layout.NAP, 1), index(_FIRST_NAP)
    while nap != 0 and acquire(pool, layout.IS_RESTING) != 0:
        call_address(nap, length)
        length = minimum(length + (length >> 2), _LONGEST_NAP)


@function
def run_task(kernel: Int, task: Int, registers: Words, thread: Int) -> None:
    scratch = load(registers, abi.SCRATCH, 1) + thread * load(registers, abi.SCRATCH_BYTES, 1)
    run_kernel(kernel, task, scratch, load(registers, abi.ARGUMENTS, 1))


@subroutine
def take_tasks(pool: Words, thread: Int) -> None:
    """Works through the thread's own queue, then through the others'."""
    threads, done = load(pool, layout.THREADS, 1), 0
    for distance in range(threads):
        queue = layout.QUEUES + rem(thread + distance, threads) * layout.LINE
        state = acquire(pool, queue)
        while state & _LOW_HALF < state >> 32:
            state = fetch_add(pool, queue, 1)
            if state & _LOW_HALF < state >> 32:
                # The job cannot change while this task is unfinished, so it is safe to read now.
                registers = index_at(load(pool, layout.JOB_REGISTERS, 1))
                run_task(load(pool, layout.JOB_KERNEL, 1), state & _LOW_HALF, registers, thread)
                done = done + 1
                state = state + 1
    if done > 0:
        fetch_add(pool, layout.TASKS_DONE, done)


@subroutine
def work(pool: Words, thread: Int) -> None:
    """Runs a worker thread. It returns, to sleep, once the pool has been unused for a while."""
    seen, idle, spins = -1, 0, 0
    while idle < _IDLE_SPINS:
        job = acquire(pool, layout.JOB_NUMBER)
        if job != seen:
            seen, idle, spins = job, 0, 0
            take_tasks(pool, thread)
        rest(pool)
        idle, spins = idle + 1 - acquire(pool, layout.IS_IN_USE), spins + 1
        spin(pool, spins)


@function
def dispatch(pool: Words, registers: Words, kernel: Int, tasks: Int) -> None:
    threads = load(pool, layout.THREADS, 1)
    if tasks == abi.OWN_THREADS:
        release(pool, layout.IS_RESTING, 1)
        run_task(kernel, 0, registers, 0)
        release(pool, layout.IS_RESTING, 0)
        return
    if threads == 1 or tasks == 1:
        for task in range(tasks):
            run_task(kernel, task, registers, 0)
        return
    store(pool, layout.JOB_KERNEL, kernel)
    store(pool, layout.JOB_REGISTERS, address_of(registers))
    release(pool, layout.TASKS_DONE, 0)
    # A thread gets the same share of each dispatch, so it tends to find its data in its cache.
    for thread in range(threads):
        first, end = div(thread * tasks, threads), div((thread + 1) * tasks, threads)
        release(pool, layout.QUEUES + thread * layout.LINE, end << 32 | first)
    release(pool, layout.JOB_NUMBER, load(pool, layout.JOB_NUMBER, 1) + 1)
    take_tasks(pool, 0)
    spins = 0
    while acquire(pool, layout.TASKS_DONE) < tasks:
        spins = spins + 1
        spin(pool, spins)


@function
def compute(opcode: Int, x: Int, y: Int, z: Int) -> Int:
    if opcode == abi.ADD:
        return x + y
    if opcode == abi.SUB:
        return x - y
    if opcode == abi.MUL:
        return x * y
    if opcode == abi.DIV:
        return div(x, y)
    if opcode == abi.REM:
        return rem(x, y)
    if opcode == abi.MIN:
        return minimum(x, y)
    if opcode == abi.MAX:
        return maximum(x, y)
    if opcode == abi.AND:
        return x & y
    if opcode == abi.OR:
        return x | y
    if opcode == abi.XOR:
        return x ^ y
    if opcode == abi.EQ:
        return index(x == y)
    if opcode == abi.LT:
        return index(x < y)
    if opcode == abi.SELECT:
        return y if x != 0 else z
    if opcode == abi.WRAP:
        return x << (64 - y) >> (64 - y)
    if y == 8:  # Only abi.LOAD is left.
        return load(index_at(x), 0, 1)
    value = 0
    for byte in range(y):
        value = value | index(load(ui8_at(x), byte, 1)) << 8 * byte
    return value


@subroutine
def replay(commands: Words, registers: Words, pool: Words) -> Int:
    at, jumps, started = load(registers, abi.POSITION, 1), 0, call_host(pool, layout.CLOCK)
    while True:
        opcode = load(commands, at, 1)
        first, second = load(commands, at + 1, 1), load(commands, at + 2, 1)
        if opcode <= abi.LOAD:
            x, y = load(registers, second, 1), load(registers, load(commands, at + 3, 1), 1)
            z = load(registers, load(commands, at + 4, 1), 1)
            if opcode == abi.MUL and z != 0 and absolute(f64(x) * f64(y)) > 2.0**62:
                store(registers, abi.POSITION, at)
                return abi.OVERFLOWED
            store(registers, first, compute(opcode, x, y, z))
            at = at + 5
        elif opcode == abi.DISPATCH:
            count = load(commands, at + 3, 1)
            arguments = index_at(load(registers, abi.ARGUMENTS, 1))
            for n in range(count):
                store(arguments, n, load(registers, load(commands, at + 4 + n, 1), 1))
            dispatch(pool, registers, load(registers, first, 1), load(registers, second, 1))
            at = at + 4 + count
        elif opcode == abi.RETURN:
            store(registers, abi.POSITION, abi.FINISHED)
            return abi.FINISHED
        elif load(registers, first, 1) != 0:
            at = at + 3
        elif opcode == abi.ASK_UNLESS:
            store(registers, abi.POSITION, at + 3)
            return second
        elif jumps < _JUMPS_PER_PAUSE and call_host(pool, layout.CLOCK) == started:
            at, jumps = second, jumps + 1
        else:
            store(registers, abi.POSITION, second)
            return abi.PAUSED


@function
def copy_bytes(source: Bytes, target: Bytes, start: Int, stop: Int) -> None:
    """Copies a range whose start is a multiple of 64."""
    whole = stop - (stop & 63)
    for at in range(start, whole, 64):
        store(target, at, load(source, at, 64))
    for at in range(whole, stop):
        store(target, at, load(source, at, 1))


@function
def copy(task: Int, scratch: Bytes, size: Int, source: Bytes, target: Bytes) -> None:
    if address_of(source) == address_of(target):  # A result has taken a donor's bytes.
        return
    start = task * abi.COPY_BYTES_PER_TASK
    copy_bytes(source, target, start, minimum(start + abi.COPY_BYTES_PER_TASK, size))
